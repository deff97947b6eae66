"""The variables behind a model's columns, and what each of them does to those columns."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, is_float
from .._input.frames import column_names, is_frame, take_columns
from .._input.reading import as_design

_MOST_LEVELS = 30  # of a number that the design codes as a factor
_SHORTER = 16  # each step of a derivative is this much shorter than the last
_MOST_STEPS = 24  # which span 29 decades
_SHORTEST = 1e-12  # of a value: a shorter step would be lost in its rounding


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


def _through_pandas(X: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`X` in pandas, and what turns a changed copy of that into the caller's kind of frame."""
    if hasattr(X, "iloc"):
        return X, lambda frame: frame
    if hasattr(X.__class__, "from_pandas"):  # Arrow, whose dictionaries keep their order
        return X.to_pandas(), lambda frame: X.__class__.from_pandas(frame, preserve_index=False)
    # Polars would take an Enum back as a Categorical, which is sorted.
    kinds = {name: kind for name, kind in X.schema.items() if not kind.is_numeric()}
    return X.to_pandas(), lambda frame: X.__class__(frame).cast(
        {name: kind for name, kind in kinds.items() if name in frame}
    )


class Variables:
    """A frame, and the function that makes a model's columns from it."""

    def __init__(self, X: Any, design: Callable[[Any], Any], names: list[str]) -> None:
        if not callable(design):
            raise TypeError(f"design must be a function from a frame to columns, not {design!r}")
        if not is_frame(X) or check.is_dask(X):
            raise TypeError(f"with design, X must be a frame in memory, not {type(X).__name__}")
        self.design, self.names = design, names
        frame, self.as_callers = _through_pandas(X)
        self.frame = frame.astype({name: float for name in frame if frame[name].dtype.kind == "f"})
        self.given = self._output(self.frame)
        self.columns = _as_columns(self.given, len(self.frame))
        dtype = as_design(self.given).dtype
        self.eps = float(np.finfo(dtype if is_float(dtype) else FLOAT64).eps)
        half = -(-len(self.frame) // 2)
        if not self._gives(self.frame.iloc[:half], self.columns[:half]):
            raise _depends_on_other_rows()

    def _output(self, frame: Any) -> Any:
        """Without any columns that the model does not have, such as a formula's intercept."""
        output = self.design(self.as_callers(frame))
        if is_frame(output) and set(self.names) <= set(found := column_names(output)):
            return take_columns(output, [found.index(name) for name in self.names])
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

    def _agree(self, found: NDArray | None, expected: NDArray) -> bool:
        if found is None or found.shape != expected.shape:
            return False
        allowed = self.eps ** (2 / 3) * np.abs(self.columns).max(axis=0)
        return bool((np.abs(found - expected) <= allowed).all())

    def _gives(self, frame: Any, expected: NDArray) -> bool:
        return self._agree(self._attempt(frame), expected)

    def _with(self, label: Any, values: Any) -> Any:
        frame = self.frame.copy(deep=False)
        frame[label] = values
        return frame

    def __iter__(self) -> Iterator[Slope | Contrast]:
        for label, column in self.frame.items():
            if self._gives(self.frame.drop(columns=[label]), self.columns):
                continue
            shuffled = self._with(label, column.array[np.roll(np.arange(len(column)), 1)])
            if column.nunique() > 1 and self._gives(shuffled, self.columns):
                continue  # the design asks for this column, and makes no use of it
            if column.dtype.kind in "mM":
                raise TypeError(
                    f"{label!r} holds times, whose effect needs a unit: make it a number"
                )
            if column.dtype.kind in "iuf" and (slope := self._slope(label)) is not None:
                yield Slope(str(label), slope)
                continue
            (_, base), *others = self._levels(label)
            for level, columns in others:
                yield Contrast(f"{label}[{level}]", columns, base)

    def _levels(self, label: Any) -> list[tuple[Any, NDArray]]:
        """Each level that the design knows, and the columns with every row at that level."""
        column = self.frame[label]
        levels = occurring = sorted(column.dropna().unique().tolist(), key=str)
        if column.dtype == "category":
            levels = list(column.cat.categories)
        elif column.dtype.kind == "b":
            levels = [False, True]
        elif column.dtype.kind in "iuf" and len(levels) > _MOST_LEVELS:
            raise ValueError(
                f"the design jumps as {label!r} changes, so there is no derivative: make its steps "
                "a categorical column of X"
            )
        else:
            levels = sorted(levels)
        found = [(level, self._at_level(label, level)) for level in levels]
        # A design gives a level that it does not know the columns of its own first one.
        taken = [columns for level, columns in found if level in occurring]
        known = [
            (level, columns)
            for level, columns in found
            if level in occurring or not any(self._agree(columns, other) for other in taken)
        ]
        if len(known) < 2:
            raise ValueError(
                f"{label!r} has one level in X, so there is no change to measure: make it a "
                "categorical that has all the levels"
            )
        return known

    def _at_level(self, label: Any, level: Any) -> NDArray:
        """The rows come after the caller's own, since a design may find the levels in its input."""
        import pandas as pd

        column = self.frame[label]
        changed = self._with(label, pd.Series(level, column.index, column.dtype).array)
        own, columns = np.split(
            self._columns(pd.concat([self.frame, changed], ignore_index=True)), 2
        )
        had_it = column.isin([level]).to_numpy()
        if not (self._agree(own, self.columns) and self._agree(columns[had_it], own[had_it])):
            raise _depends_on_other_rows()
        return columns

    def _slope(self, label: Any) -> NDArray | None:
        """Each row's step is shortened until two lengths agree. None for a step function."""
        x = self.frame[label].to_numpy(float)
        spread = x.std() if np.ptp(x) else abs(x[0]) or 1.0
        steps = self.eps ** (1 / 3) * np.clip(np.abs(x), spread / 1000, spread)
        coarse, slopes = self._differences(label, steps), np.empty(self.columns.shape)
        if coarse is None or not coarse.any():
            return None
        usual = [np.median(np.abs(c[c != 0])) if c.any() else 0 for c in coarse.T]
        tolerance, is_open = min(20 * self.eps ** (1 / 3), 0.01), np.ones(len(x), bool)
        for _ in range(_MOST_STEPS):
            steps[is_open] /= _SHORTER
            if (fine := self._differences(label, steps)) is None:
                return None
            rounding = 8 * self.eps * np.abs(self.columns) / steps[:, None]
            allowed = tolerance * (np.abs(fine) + usual) + np.minimum(rounding, np.abs(fine) / 4)
            slopes[is_open] = coarse[is_open]
            is_open &= (np.abs(fine - coarse) > allowed).any(axis=1)
            if not is_open.any():
                return slopes
            # Across a jump the columns change by as much in a short step as in a long one.
            is_jump = np.abs(fine) > _SHORTER / 2 * np.abs(coarse) + allowed / 2
            if (steps < _SHORTEST * np.abs(x))[is_open].any():
                break
            coarse = fine
        if is_jump[is_open].any():
            return None
        raise ValueError(
            f"the design has no finite derivative where {label!r} is {x[is_open][0]:g}: leave out "
            "those rows, or use a transformation that is smooth there, such as np.log1p"
        )

    def _differences(self, label: Any, steps: NDArray) -> NDArray | None:
        """Central ones, but within the range of the data, beyond which a spline is not defined."""
        x = self.frame[label].to_numpy(float)
        bounds = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)
        low, high = np.clip(x - steps, *bounds), np.clip(x + steps, *bounds)
        below, above = (self._attempt(self._with(label, point)) for point in (low, high))
        return None if below is None or above is None else (above - below) / (high - low)[:, None]


def _depends_on_other_rows() -> ValueError:
    return ValueError(
        "design makes a row's columns depend on the other rows. It must keep the levels, centres "
        "and knots of the fit, as formulaic's model_spec.get_model_matrix does"
    )
