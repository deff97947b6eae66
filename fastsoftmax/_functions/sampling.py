"""The most probable entries of each row of logits, and random draws from it."""

import math
from collections.abc import Callable
from sys import float_info
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import result_dtype, working_dtype
from .._input.matching import paired
from .._input.memory import check_memory, check_result
from .._kernels.memory.blocks import matrix
from .._kernels.reductions import sampling
from .._runtime.threads import count_shares

FLOAT32_TEMPERATURE = 1e30  # beyond this or its inverse, float32 would lose digits of the ratio
_INDEX_BYTES = np.dtype(np.intp).itemsize
_WORK_PER_ROW = 200  # exponentials: choosing among a row's entries costs this much, however few
_WORK_PER_DRAW = 50
_NO_OUTER_AXES = np.empty((3, 0), np.intp)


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
    check_result((*rows.shape, k), _INDEX_BYTES + rows.inverse_temperature.itemsize)
    log_p = np.empty((rows.count, k), rows.inverse_temperature.dtype)
    indices = np.empty((rows.count, k), np.intp)
    rows.run(sampling.top_k, lambda line: 2 * line, 1, log_p, indices)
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
    size: int | None = None,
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
    size : int, optional
        Draw this many from each row, with replacement. The row is prepared only once.

    Returns
    -------
    integer, or an array of shape `logits.shape[:-1]`, which a `size` is put in front of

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
    n_draws = 1 if size is None else check.integer(size, "size", 0)
    check_result((n_draws, *rows.shape), _INDEX_BYTES)
    seeds = np.random.default_rng(rng).random(rows.count).view(np.uint64)
    draws = np.empty((max(n_draws, 1), rows.count), np.intp)
    rows.run(sampling.sample, sampling.sample_places, len(draws), filters, seeds, draws)
    rows.check_defined(draws[0])
    return (
        draws.reshape(rows.shape)[()]
        if size is None
        else draws[:n_draws].reshape(n_draws, *rows.shape)
    )


class _Rows:
    """The validated arguments that both functions take."""

    def __init__(self, logits: Any, temperature: Any, where: Any) -> None:
        if type(logits) is not np.ndarray:
            logits, (where,) = check.detached(logits), paired(logits, "logits", where=where)
        x = check.real_array(logits, "logits")
        temperature = check.check_temperature(check.detached(temperature))
        if not x.ndim or not x.shape[-1]:
            raise ValueError(
                f"logits must have at least one class on its last axis, but has shape {x.shape}"
            )
        mask = check.mask_array(where, x.shape)
        self.shape, self.n_entries = x.shape[:-1], x.shape[-1]
        self.count, self.dtype = math.prod(self.shape), result_dtype(x.dtype)
        self.x, self.mask = x, mask
        is_usual = 1 / FLOAT32_TEMPERATURE < temperature < FLOAT32_TEMPERATURE
        working = working_dtype(self.dtype).type if is_usual else np.float64
        self.inverse_temperature = working(
            min(max(1 / temperature, float_info.min), float_info.max)
        )

    def _matrices(self) -> tuple[NDArray, NDArray | None, NDArray]:
        """The first matrix of the logits and of the mask, and the table of the axes before it."""
        if self.x.ndim <= 2:
            return self.x, self.mask, _NO_OUTER_AXES
        kept = tuple([0 if length == 1 else slice(None) for length in self.shape])
        x, mask = self.x[kept], None if self.mask is None else self.mask[kept]
        lines = x.strides, (0,) * x.ndim if mask is None else mask.strides, x.shape
        table, first = np.array([line[-3::-1] for line in lines], np.intp), (0,) * (x.ndim - 2)
        return x[first], None if mask is None else mask[first], table

    def run(
        self, kernel: Any, count_places: Callable[[int], int], n_draws: int, *args: Any
    ) -> None:
        if not self.count:
            return
        (x, mask, outer), like = self._matrices(), self.inverse_temperature
        work = self.count * (self.n_entries + _WORK_PER_ROW + _WORK_PER_DRAW * n_draws)
        n_shares, n_rows = count_shares(work, self.count), len(x) if x.ndim == 2 else 1
        operands, in_hand = (matrix(x), matrix(mask)), min(n_rows, -(-self.count // n_shares))
        block_rows, line, n_values = sampling.lay_out(*operands, in_hand, self.n_entries, like)
        # One allocation, which malloc keeps for the next call. Two would be handed back each time.
        n_places = count_places(line)
        size = n_shares * (n_places + n_values * like.itemsize // _INDEX_BYTES)
        check_memory(size * _INDEX_BYTES, f"choosing among {self.n_entries:,} entries")
        scratch = np.empty(size, np.intp)
        places = np.ndarray((n_shares, n_places), np.intp, scratch)
        memory = np.ndarray((n_shares, n_values), like.dtype, scratch, places.nbytes)
        logits = sampling.Logits(*operands, n_rows, self.n_entries, block_rows)
        kernel(n_shares, logits, outer, like, memory, places, *args)

    def check_defined(self, indices: NDArray) -> None:
        if not self.count or indices[first := indices.argmin()] != sampling.UNDEFINED:
            return
        position = tuple(map(int, np.unravel_index(first, self.shape)))
        row = self.x[position] if self.mask is None else self.x[position][self.mask[position] != 0]
        if np.isnan(row).any():
            cause = "it holds NaN"
        elif (row == np.inf).any():
            cause = "it holds +inf more than once"
        else:
            cause = "every entry is -inf or masked"
        name = check.element("logits", position)
        raise ValueError(f"{name} has no probabilities to choose by: {cause}")
