"""Where each feature lies and how widely, by measures that a few wild cells cannot sway."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dense import Dense
from .._input.dtypes import FLOAT64
from .._input.samples import AnySamples, Samples, over_blocks
from .._input.sparse import Sparse
from .._kernels.block_sizes import SAMPLE_BLOCK, SHARES_APART
from .._kernels.linear.survey import LOGS, MASS, REACH, SQUARES, STORED, survey_csr, survey_dense
from .._kernels.memory.blocks import matrix
from .._linear.sums import check_finite
from .._runtime.threads import count_shares

_MOST_ROWS, _LEAST_ROWS = 256, 5  # for a median: it need only land among the ordinary entries
_LARGEST_FEATURE = 1e150  # whose square is finite


class Columns(NamedTuple):
    """For each feature, over the rows that have weight."""

    typical: NDArray  # a median that occurs in the column, so that a constant one has no distances
    range: NDArray  # the largest distance from that
    spread: NDArray  # the geometric mean of the distances that are not zero, or zero
    root_mean_square: NDArray  # of the distances

    def of(self, kept: NDArray) -> "Columns":
        return Columns(*(measure[kept] for measure in self))

    def about_zero(self, which: NDArray | bool) -> "Columns":
        """With those features measured from zero. Their reach and mean square become bounds."""
        shift = np.abs(self.typical) * which
        return Columns(
            np.where(which, 0.0, self.typical),
            self.range + shift,
            np.maximum(self.spread, shift),
            self.root_mean_square + shift,
        )


def describe(samples: AnySamples, total_weight: float) -> Columns:
    """Survey the features in one pass, and refuse any that are not finite or are too large."""
    typical = typical_row(samples)
    survey = _survey(samples, np.nan_to_num(typical), total_weight)
    if not np.isfinite(survey[SQUARES]).all():
        check_finite(samples)
    too_large = np.maximum(np.abs(typical), survey[REACH]) > _LARGEST_FEATURE
    if too_large.any():
        raise ValueError(f"column {too_large.argmax()} of X is too large to square: rescale it")
    varies = survey[MASS] > 0
    spread = np.exp(survey[LOGS] / np.where(varies, survey[MASS], 1)) * varies
    return Columns(typical, survey[REACH], spread, np.sqrt(survey[SQUARES]))


def typical_row(samples: AnySamples) -> NDArray:
    rows = _evenly_spaced_rows(samples).astype(FLOAT64)
    rows.sort(axis=0)
    return rows[len(rows) // 2].copy()


def _thinned(*parts: NDArray) -> NDArray:
    rows = np.concatenate(parts)
    return rows[:: max(1, len(rows) // max(_LEAST_ROWS, *map(len, parts)))].copy()


@over_blocks(_thinned)
def _evenly_spaced_rows(block: Samples) -> NDArray:
    """Some of the rows that have weight; few if they are very wide."""
    chunks = list(check.row_chunks(len(block.y), 1))
    count = min(_MOST_ROWS, check.CHUNK_ELEMENTS // 4 // (block.shape[1] + 1))
    count = max(_LEAST_ROWS, count // max(len(chunks), 1))
    chosen = [np.empty(0, np.intp)]
    for rows in chunks:
        weighty = np.flatnonzero(block.masses(rows))
        chosen.append(rows.start + weighty[:: max(1, len(weighty) // count)])
    return block.X.take(np.concatenate(chosen))


def _merge(*surveys: NDArray) -> NDArray:
    merged = np.sum(surveys, axis=0)
    merged[REACH] = np.max([survey[REACH] for survey in surveys], axis=0)
    return merged


@over_blocks(_merge)
def _survey(block: Samples, typical: NDArray, total_weight: float) -> NDArray:
    survey = np.zeros((4, len(typical)))
    for rows in check.row_chunks(len(block.y), 1):
        X, masses = block.X.slice(rows), block.masses(rows) / total_weight
        with np.errstate(over="ignore", invalid="ignore"):  # `describe` says what is wrong
            of = _survey_sparse if X.is_sparse else _survey_dense
            survey = _merge(survey, *of(X, masses, typical))  # type: ignore[arg-type]
    return survey


def _survey_dense(X: Dense, masses: NDArray, typical: NDArray) -> NDArray:
    n_shares = count_shares(X.array.size, len(masses) // SAMPLE_BLOCK)
    apart = SHARES_APART // 8 * (n_shares > 1)
    scratch = np.empty((n_shares, min(SAMPLE_BLOCK, len(masses)) * len(typical) + apart))
    surveys = np.zeros((n_shares, 4, len(typical) + apart))
    survey_dense(n_shares, matrix(X.array), masses, typical, scratch, surveys)
    return surveys[..., : len(typical)]


def _survey_sparse(X: Sparse, masses: NDArray, typical: NDArray) -> NDArray:
    """Of the stored entries, and of the zeros."""
    by_column = np.c_[np.zeros((len(typical), 5)), typical]
    survey_csr(X.arrays(), masses, by_column)
    stored, zeros = surveys = np.zeros((2, 4, len(typical)))
    stored[:], zeros[MASS] = by_column.T[:STORED], by_column[:, STORED]
    total = np.cumsum(masses)[-1:].sum()  # in the kernel's order, so a full column leaves nothing
    zeros[MASS] = np.maximum(total - zeros[MASS], 0) * (typical != 0)
    zeros[REACH] = np.abs(typical) * (zeros[MASS] > 0)
    zeros[LOGS] = zeros[MASS] * np.log(np.where(typical == 0, 1, np.abs(typical)))
    zeros[SQUARES] = zeros[MASS] * zeros[REACH] ** 2
    return surveys
