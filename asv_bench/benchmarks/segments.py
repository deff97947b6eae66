"""`segment_softmax` of a million float32, beside NumPy's `reduceat` and PyTorch's scatters."""

import functools

import numpy as np

from .contenders import NAIVE, OURS, ours

ENTRIES = 1_000_000
# The mean length, whether lengths have a heavy tail, whether entries are shuffled, and the columns.
CASES = {
    "mean length 4": (4, False, False, ()),
    "mean length 30": (30, False, False, ()),
    "mean length 300": (300, False, False, ()),
    "mean length 30, heavy tail": (30, True, False, ()),
    "mean length 4, shuffled": (4, False, True, ()),
    "mean length 30, shuffled": (30, False, True, ()),
    "mean length 30, heavy tail, shuffled": (30, True, True, ()),
    "mean length 30, 8 columns": (30, False, False, (8,)),
    "mean length 30, 8 columns, shuffled": (30, False, True, (8,)),
}


def inputs(mean, is_heavy, is_shuffled, columns):
    """`x`, `indptr` unless the entries are shuffled, and `index`. No segment is empty."""
    rng, m = np.random.default_rng(0), ENTRIES // int(np.prod(columns))
    sizes = rng.pareto(1.0, m // mean) if is_heavy else np.ones(m // mean)
    lengths = 1 + rng.multinomial(m - len(sizes), sizes / sizes.sum())
    x, index = rng.standard_normal((m, *columns), np.float32), np.arange(len(sizes)).repeat(lengths)
    return (
        (x, None, rng.permutation(index)) if is_shuffled else (x, np.r_[0, lengths.cumsum()], index)
    )


def _ours(x, indptr, index):
    return functools.partial(
        ours("segment_softmax"), x, indptr, index=index if indptr is None else None
    )


def _numpy(x, indptr, index):
    def by_reduceat():
        lengths = np.diff(indptr)
        terms = np.exp(x - np.maximum.reduceat(x, indptr[:-1]).repeat(lengths, axis=0))
        return terms / np.add.reduceat(terms, indptr[:-1]).repeat(lengths, axis=0)

    def by_at():
        tops, totals = np.full(shape, -np.inf, x.dtype), np.zeros(shape, x.dtype)
        np.maximum.at(tops, index, x)
        terms = np.exp(x - tops[index])
        np.add.at(totals, index, terms)
        return terms / totals[index]

    shape = index.max() + 1, *x.shape[1:]
    return by_at if indptr is None else by_reduceat


def _pytorch(x, indptr, index):
    try:
        import torch
    except ImportError:
        raise NotImplementedError from None

    shape, x, index = (index.max() + 1, *x.shape[1:]), torch.from_numpy(x), torch.from_numpy(index)
    places = index.view(-1, *[1] * (x.dim() - 1)).expand_as(x)

    @torch.inference_mode()
    def call():
        tops = torch.full(shape, -torch.inf).scatter_reduce_(0, places, x, "amax")
        terms = (x - tops.index_select(0, index)).exp_()
        totals = torch.zeros(shape).scatter_add_(0, places, terms)
        return terms.div_(totals.index_select(0, index)).numpy()

    return call


CONTENDERS = {OURS: _ours, NAIVE: _numpy, "PyTorch": _pytorch}


def prepare(case, contender):
    return CONTENDERS[contender](*inputs(*CASES[case]))


class Segments:
    params, param_names = (list(CASES), list(CONTENDERS)), ("case", "contender")

    def setup(self, case, contender):
        self.call = prepare(case, contender)
        self.call()

    def time_call(self, case, contender):
        self.call()
