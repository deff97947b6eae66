"""Estimates with their tests and intervals, as text, as HTML and as a frame."""

import html
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

COLUMNS = ["coef", "se", "z", "p", "lower", "upper"]
_WIDTHS = 15, 15, 9, 8, 15, 15
_FORMATS = ".8g", ".8g", ".2f", ".3f", ".7g", ".7g"


class Estimates(NamedTuple):
    classes: NDArray
    features: list[str]
    values: NDArray  # (classes, features, COLUMNS)
    level: float

    @classmethod
    def of(
        cls, classes: NDArray, features: list[str], coef: NDArray, se: NDArray, level: float
    ) -> "Estimates":
        from scipy.special import ndtr, ndtri

        with np.errstate(divide="ignore", invalid="ignore"):
            z = coef / se
        p, margin = 2 * ndtr(-np.abs(z)), -ndtri((1 - level) / 2) * se
        values = np.stack([coef, se, z, p, coef - margin, coef + margin], axis=-1)
        return cls(classes, features, values, level)

    def exponentiated(self) -> "Estimates":
        """The tests stay those of the logarithms. The errors are by the delta method."""
        coef, se, z, p, lower, upper = np.moveaxis(self.values, -1, 0)
        with np.errstate(over="ignore"):
            columns = [np.exp(coef), np.exp(coef) * se, z, p, np.exp(lower), np.exp(upper)]
        return self._replace(values=np.stack(columns, axis=-1))

    def to_frame(self) -> Any:
        import pandas as pd

        index = pd.MultiIndex.from_product(
            [self.classes, self.features], names=["class", "feature"]
        )
        return pd.DataFrame(self.values.reshape(-1, len(COLUMNS)), index, COLUMNS)

    def _headings(self) -> list[str]:
        return ["coef", "std err", "z", "P>|z|", f"[{100 * self.level:g}% interval]"]

    def lines(self) -> Iterator[str]:
        width = max(len(name) for name in [*self.features, "class"])
        spans = *_WIDTHS[:-2], sum(_WIDTHS[-2:])
        yield " " * (width + 2) + "".join(map(str.rjust, self._headings(), spans))
        for label, rows in zip(self.classes, self.values, strict=True):
            yield f"class {label}"
            for name, row in zip(self.features, rows, strict=True):
                cells = (f" {cell}" for cell in map(format, row, _FORMATS))
                yield f"  {name:{width}}" + "".join(map(str.rjust, cells, _WIDTHS))

    def to_html(self, caption: str, notes: list[str]) -> str:
        *headings, interval = ["class", "feature", *self._headings()]
        head = "".join(map(_cell, headings)) + _cell(interval, 'th colspan="2"')
        body = [
            _cell(label, f'th rowspan="{len(rows)}"') * (j == 0)
            + _cell(name)
            + "".join(_cell(text, "td") for text in map(format, rows[j], _FORMATS))
            for label, rows in zip(self.classes, self.values, strict=True)
            for j, name in enumerate(self.features)
        ]
        foot = [_cell(note, f'td colspan="{2 + len(COLUMNS)}"') for note in notes]
        parts = {"thead": [head], "tbody": body, "tfoot": foot}
        sections = (
            f"<{tag}>{''.join(f'<tr>{row}</tr>' for row in rows)}</{tag}>"
            for tag, rows in parts.items()
        )
        return "\n".join(["<table>", _cell(caption, "caption"), *sections, "</table>"])


def _cell(content: Any, tag: str = "th") -> str:
    return f"<{tag}>{html.escape(str(content))}</{tag.split()[0]}>"
