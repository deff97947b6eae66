"""The variables behind a model's columns, and what each of them does to those columns."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, is_float
from .._input.frames import column_names, is_frame
from .._input.reading import as_design

_MOST_LEVELS = 30  # of a number that the design codes as a factor
# A step this much longer changes a continuous column by far more, and a jump by no more.
_WIDER = 16


class Slope(NamedTuple):
    name: str
    derivatives: NDArray  # of each row's columns


class Contrast(NamedTuple):
    name: str
    columns: NDArray  # with every row at this level
    base: NDArray  # and at the first


def _as_columns(output: Any, n_rows: int) -> NDArray:
    rows = as_design(output)
    if rows.shape[0] != n_rows:
        raise ValueError(
            f"design gave {rows.shape[0]} rows for {n_rows}: drop those with missing values"
        )
    rows.check_finite()
    return rows.take(np.arange(n_rows)).astype(FLOAT64)


class Variables:
    """A frame, and the function that makes a model's columns from it."""

    def __init__(self, X: Any, design: Callable[[Any], Any], names: list[str]) -> None:
        if not callable(design):
            raise TypeError(f"design must be a function from a frame to columns, not {design!r}")
        if not is_frame(X) or check.is_dask(X):
            raise TypeError(f"with design, X must be a frame in memory, not {type(X).__name__}")
        self.design, self.names, self.frame = design, names, X
        if hasattr(X.__class__, "to_pandas"):  # Polars or Arrow, which the design gets back
            back = getattr(type(X), "from_pandas", type(X))
            self.frame, self.design = X.to_pandas(), lambda frame: design(back(frame))
        kinds = {name: getattr(dtype, "kind", "") for name, dtype in self.frame.dtypes.items()}
        self.frame = self.frame.astype({name: float for name in kinds if kinds[name] == "f"})
        self.given = self._output(self.frame)
        self.columns, half = _as_columns(self.given, len(self.frame)), -(-len(self.frame) // 2)
        dtype = as_design(self.given).dtype
        self.step = float(np.finfo(dtype if is_float(dtype) else FLOAT64).eps) ** (1 / 3)
        if not self._gives(self.frame.iloc[:half], self.columns[:half]):
            raise ValueError(
                "design makes a row's columns depend on the other rows. "
                "It must keep the levels, centres and knots of the fit, as formulaic's "
                "model_spec.get_model_matrix does"
            )

    def _output(self, frame: Any) -> Any:
        """Without any columns that the model does not have, such as a formula's intercept."""
        output = self.design(frame)
        if (
            is_frame(output)
            and hasattr(output, "iloc")
            and set(self.names) < set(found := column_names(output))
        ):
            return output.iloc[:, [found.index(name) for name in self.names]]
        return output

    def _columns(self, frame: Any) -> NDArray:
        return _as_columns(self._output(frame), len(frame))

    def _attempt(self, frame: Any) -> NDArray | None:
        """For a frame that the design may well refuse, in any way."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._columns(frame)
        except Exception:
            return None

    def _gives(self, frame: Any, expected: NDArray) -> bool:
        found = self._attempt(frame)
        if found is None or found.shape != expected.shape:
            return False
        return bool((np.abs(found - expected) <= self.step**2 * np.abs(expected).max(axis=0)).all())

    def _with(self, label: Any, values: Any) -> Any:
        frame = self.frame.copy(deep=False)
        frame[label] = values
        return frame

    def __iter__(self) -> Iterator[Slope | Contrast]:
        import pandas as pd

        for label, column in self.frame.items():
            if self._gives(self.frame.drop(columns=[label]), self.columns):
                continue
            shuffled = self._with(label, column.array[np.roll(np.arange(len(column)), 1)])
            if column.nunique() > 1 and self._gives(shuffled, self.columns):
                continue  # the design asks for this column, and makes no use of it
            if isinstance(column.dtype, pd.CategoricalDtype):
                levels = list(column.cat.categories)
            elif column.dtype.kind == "b":
                levels = [False, True]
            elif column.dtype.kind in "mM":
                raise TypeError(
                    f"{label!r} holds times, whose effect needs a unit: make it a number"
                )
            elif column.dtype.kind in "iuf" and (slope := self._slope(label)) is not None:
                yield Slope(str(label), slope)
                continue
            else:
                levels = sorted(column.dropna().unique().tolist())
                if column.dtype.kind in "iuf" and len(levels) > _MOST_LEVELS:
                    raise ValueError(
                        f"the design jumps as {label!r} changes, so there is no derivative: make "
                        "its steps a categorical column of X"
                    )
            if len(levels) < 2:
                check.warn(f"{label!r} has one level in X, and so no effect: make it a categorical")
            settings = (pd.Series(level, column.index, column.dtype).array for level in levels)
            base = self._columns(self._with(label, next(settings)))
            for level, values in zip(levels[1:], settings, strict=True):
                yield Contrast(f"{label}[{level}]", self._columns(self._with(label, values)), base)

    def _slope(self, label: Any) -> NDArray | None:
        """By central differences, within the range that a spline has. None for a step function."""
        x = self.frame[label].to_numpy(float)
        spread = x.std() if np.ptp(x) else abs(x[0]) or 1.0
        bounds = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)
        steps = self.step * np.clip(np.abs(x), spread / 1000, spread)
        points = [np.clip(x + factor * steps, *bounds) for factor in (1, -1, _WIDER, -_WIDER)]
        moves = []
        for point in points:
            if (moved := self._attempt(self._with(label, point))) is None:
                return None
            moves.append(moved - self.columns)
        near, far = (np.abs(moves[i : i + 2]).max(axis=(0, 1)) for i in (0, 2))
        if not near.any() or (3 * near > far).any():
            return None
        return (moves[0] - moves[1]) / (points[0] - points[1])[:, None]
