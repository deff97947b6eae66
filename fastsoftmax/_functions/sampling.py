"""The most probable entries of each row of logits, and random draws from it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT64, result_dtype, working_scalar
from .._kernels import block_sizes
from .._kernels.memory.blocks import matrix
from .._kernels.reductions import sampling
from .._runtime.threads import count_shares
from .._simd.pointer import lanes
from .._simd.target import CACHE_LINE

_FLOAT32_TEMPERATURE = 1e30  # beyond this or its inverse, float32 would lose digits of the ratio
_INDEX_BYTES = np.dtype(np.intp).itemsize
_WORK_PER_ROW = 200  # exponentials: choosing among a row's entries costs this much, however few


class TopK(NamedTuple):
    """What `top_k` returns: log-probabilities, and where they are in their rows."""

    log_p: NDArray
    indices: NDArray


def top_k(
    logits: ArrayLike, k: int, *, temperature: float = 1.0, where: ArrayLike | None = None
) -> TopK:
    """Find the `k` most probable entries of each row, without sorting it.

    Parameters
    ----------
    logits : array_like of shape (..., K)
    k : int
        From 1 to `K`.
    temperature : float
        The logits are divided by this.
    where : array_like of bool, optional
        Entries where this is false count as `-inf`.

    Returns
    -------
    log_p : ndarray of shape (..., k)
        Entries of `log_softmax` over the whole row, the most probable first.
    indices : ndarray of shape (..., k)
        Of equal logits, the lower index comes first.

    Raises
    ------
    ValueError
        If a row has no probabilities: it holds NaN, nothing above `-inf`, or `+inf` twice.

    Examples
    --------
    >>> import numpy as np
    >>> log_p, indices = top_k(np.log([0.1, 0.6, 0.3]), 2)
    >>> np.exp(log_p), indices
    (array([0.6, 0.3]), array([1, 2]))
    """
    rows, k = _Rows(logits, temperature, where), check.integer(k, "k", least=1)
    if k > rows.n_entries:
        raise ValueError(f"k is {k}, but there are only {rows.n_entries} classes to choose from")
    log_p = np.empty((rows.count, k), rows.inverse_temperature.dtype)
    indices = np.empty((rows.count, k), np.intp)
    rows.run(sampling.top_k, log_p, indices)
    rows.check_defined(indices[:, 0])
    if log_p.dtype != rows.dtype:
        with np.errstate(over="ignore"):
            log_p = log_p.astype(rows.dtype)
    return TopK(log_p.reshape(*rows.shape, k), indices.reshape(*rows.shape, k))


def sample(
    logits: ArrayLike,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    where: ArrayLike | None = None,
    rng: Any = None,
) -> Any:
    """Draw one index from the softmax of each row, without sorting it.

    The temperature and the three filters apply in the order below, each to the renormalised
    result of the one before. The most probable entry always survives.

    Parameters
    ----------
    logits : array_like of shape (..., K)
    temperature : float
        The logits are divided by this.
    top_k : int, optional
        Keep this many of the most probable entries, and any that tie with the last of them.
    top_p : float, optional
        Keep the fewest most probable entries whose probabilities add up to this.
    min_p : float, optional
        Keep the entries whose probability is at least this share of the highest.
    where : array_like of bool, optional
        Entries where this is false are never drawn.
    rng : optional
        Whatever `np.random.default_rng` takes. A seed gives the same draws at any thread count.

    Returns
    -------
    integer, or an array of shape `logits.shape[:-1]`

    Raises
    ------
    ValueError
        If a row has no probabilities: it holds NaN, nothing above `-inf`, or `+inf` twice.

    Examples
    --------
    >>> sample([[0.0, 3.0, 1.0], [4.0, 0.0, 1.0]], top_p=0.5, rng=0)
    array([1, 0])
    """
    rows = _Rows(logits, temperature, where)
    filters = sampling.Filters(
        rows.n_entries if top_k is None else min(check.integer(top_k, "top_k", 1), rows.n_entries),
        1.0 if top_p is None else check.fraction(top_p, "top_p"),
        0.0 if min_p is None else check.fraction(min_p, "min_p"),
    )
    seeds = np.random.default_rng(rng).random(rows.count).view(np.uint64)
    indices = np.empty(rows.count, np.intp)
    rows.run(sampling.sample, filters, seeds, indices)
    rows.check_defined(indices)
    return indices.reshape(rows.shape)[()]


class _Rows:
    """The validated arguments that both functions take, as a matrix."""

    def __init__(self, logits: Any, temperature: Any, where: Any) -> None:
        x, temperature = check.real_array(logits, "logits"), check.check_temperature(temperature)
        if not x.ndim or not x.shape[-1]:
            raise ValueError(
                f"logits must have at least one class on its last axis, but has shape {x.shape}"
            )
        mask = check.mask_array(where, x.shape)
        self.shape, self.n_entries = x.shape[:-1], x.shape[-1]
        self.count, self.dtype = math.prod(self.shape), result_dtype(x.dtype)
        self.x = x.reshape(self.count, self.n_entries)
        self.mask = None if mask is None else mask.reshape(self.x.shape)
        is_usual = 1 / _FLOAT32_TEMPERATURE < temperature < _FLOAT32_TEMPERATURE
        self.inverse_temperature = working_scalar(
            self.dtype if is_usual else FLOAT64, 1 / temperature
        )

    def run(self, kernel: Any, *args: Any) -> None:
        x, like = self.x, self.inverse_temperature
        line = sampling.line_length(self.n_entries, lanes(like))
        # Rows that share cache lines share a block, so that one transpose fetches them all.
        together = CACHE_LINE // x.itemsize if abs(x.strides[0]) < abs(x.strides[1]) else 1
        block_rows = max(1, min(self.count, max(together, block_sizes.BLOCK_ELEMENTS // line)))
        n_shares = count_shares(x.size + _WORK_PER_ROW * self.count, self.count)
        # One allocation, which malloc keeps for the next call. Two would be handed back each time.
        n_places, n_values = 2 * line, (2 + 2 * block_rows) * line + CACHE_LINE
        scratch = np.empty(
            n_shares * (n_places + n_values * like.itemsize // _INDEX_BYTES), np.intp
        )
        places = np.ndarray((n_shares, n_places), np.intp, scratch)
        memory = np.ndarray((n_shares, n_values), like.dtype, scratch, places.nbytes)
        logits = sampling.Logits(matrix(x), matrix(self.mask), *x.shape, block_rows)
        kernel(n_shares, logits, like, memory, places, *args)

    def check_defined(self, indices: NDArray) -> None:
        if not self.count or indices[first := indices.argmin()] != sampling.UNDEFINED:
            return
        row = self.x[first] if self.mask is None else self.x[first][self.mask[first] != 0]
        if np.isnan(row).any():
            cause = "it holds NaN"
        elif (row == np.inf).any():
            cause = "it holds +inf more than once"
        else:
            cause = "every entry is -inf or masked"
        name = check.element("logits", [int(i) for i in np.unravel_index(first, self.shape)])
        raise ValueError(f"{name} has no probabilities to choose by: {cause}")
