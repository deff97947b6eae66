"""Running a plan of the linear layer on one block of rows, in any storage."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense, as_rows, row_index
from .._input.design import Design, RowIndex
from .._input.sparse import Sparse
from .._kernels.formulas.options import PLAIN, Options
from .._kernels.linear import call as at
from .._kernels.linear import nest
from .._kernels.linear.formulas import Task
from .._runtime.binding import compiled_for
from .._runtime.threads import WORK_PER_THREAD
from .._simd.convert import KINDS
from .job import Job, Wanted
from .plan import MOST_PLANS, LayerPlan, plan
from .program import Launch

SEARCHED_ROWS = 1 << 16  # at a time, for the rows that count
GATHERED_BYTES = 4 << 20  # of the rows that count, for threads that own rows: they stay in cache
SMALL_WORK = 2 * WORK_PER_THREAD  # too little for a second thread


class Linear(NamedTuple):
    """The logits `coef @ (x - centre) + intercept + offset`, and the dtype to compute them in."""

    coef: NDArray  # (K, d), in any layout
    intercept: NDArray | None
    dtype: np.dtype
    centre: NDArray | None = None

    def of_classes(self, classes: slice) -> "Linear":
        intercept = None if self.intercept is None else self.intercept[classes]
        return self._replace(coef=self.coef[classes], intercept=intercept)


class Operands(NamedTuple):
    """The arrays that the steps read and write, in the order in which `call` lists them."""

    X: Any = None
    coef: Any = None
    intercept: Any = None
    results: Any = None
    labels: Any = None
    targets: Any = None
    weights: Any = None
    class_weight: Any = None
    grad_coef: Any = None  # contiguous along a class for dense rows, and along a feature for CSR
    grad_intercept: Any = None
    grad_X: Any = None
    offset: Any = None
    centre: Any = None
    second_coef: Any = None
    second_intercept: Any = None
    indices: Any = None
    indptr: Any = None
    terms: Any = None


NO_ARRAYS, NO_NUMBERS = (0,) * at.N_OPERANDS, (0.0,) * at.N_NUMBERS
BY_ROW = "results", "labels", "targets", "weights", "offset", "terms"


class Request(NamedTuple):
    """What to do with the operands."""

    task: Task
    scale: float = 1.0  # of every weight
    l2: float = 0.0  # on the second layer if there is one, else on the first
    options: Options = PLAIN
    skip_below: float = 0.0
    squares: bool = False  # the gradient of `coef` takes `X**2`
    screens: bool = False  # `X` is yet to be checked for NaN
    avoids_unused_rows: bool = False  # dense rows that have no weight are not to be read
    temperature: float = 1.0  # of token scores and divergences
    beta: float = 0.0  # of a divergence
    in_pairs: bool = False  # `X` and `coef` are bfloat16, and the residuals may be rounded to it

    @property
    def numbers(self) -> tuple[float, ...]:
        return self.scale, self.l2, self.skip_below, *self.options, 1 / self.temperature, self.beta


class Result(NamedTuple):
    loss: float
    bad_row: int | None  # the first that is not finite, if the rows were screened
    is_finite: bool  # whether the logits were, as far as the steps looked
    call: "BoundPlan | None"  # which can be repeated, if the rows were all one piece


class BoundPlan:
    """A plan, with the strides of operands of certain forms. It serves any arrays like them."""

    def __init__(self, plan: LayerPlan, n_rows: int, forms: tuple) -> None:
        self.plan, words = plan, plan.words.copy()
        words[at.N_ROWS] = n_rows
        for line, form in zip(itertools.count(0, at.LINE), forms):
            if form:  # a vector is a single row
                words[line : line + 4] = 1, KINDS[form[0]], *(0, *form[1])[-2:]
        self.words = np.array(words, np.intp)

    def launch(
        self,
        launches: list[Launch],
        arrays: tuple,
        numbers: tuple,
        memory: NDArray,
        tallies: NDArray,
    ) -> None:
        """`arrays` holds the `id` of each operand."""
        arguments = self.words, arrays, numbers, memory, tallies, self.plan.like
        for phases, n_shares in launches:
            nest.run(n_shares, phases, *arguments)
            if self.plan.job.screens and len(launches) > 1 and tallies[:, at.BAD_ROW].any():
                break

    def repeater(self, arrays: tuple, numbers: tuple) -> Callable[[tuple, tuple], Sequence[float]]:
        """What runs one piece for so many `arrays` and `numbers`, and gives the tallies."""
        plan = self.plan
        if plan.n_shares > 1:
            return self._repeat_on_threads
        bound = plan.program.whole[0].phases, self.words, plan.size, plan.like
        return functools.partial(compiled_for(nest.run_alone, *bound, arrays, numbers), *bound)

    def _repeat_on_threads(self, arrays: tuple, numbers: tuple) -> list[float]:
        plan = self.plan
        memory, tallies = np.empty(plan.size, np.uint8), np.zeros((plan.n_shares, at.TALLIES_APART))
        arrays, numbers = (
            (arrays + NO_ARRAYS)[: at.N_OPERANDS],
            (numbers + NO_NUMBERS)[: at.N_NUMBERS],
        )
        self.launch(plan.program.whole, arrays, numbers, memory, tallies)
        return _totals(tallies)


_cached_call = functools.lru_cache(MOST_PLANS)(BoundPlan)


def forms_of(operands: Operands) -> tuple:
    """Each one's dtype and strides, or None."""
    return tuple([None if array is None else (array.dtype, array.strides) for array in operands])


def _is_direct(form: tuple, dtype: np.dtype) -> bool:
    """Whether vectors can be loaded straight from the rows."""
    *outer, inner = form[1]
    return form[0] == dtype and inner == dtype.itemsize and not any(step % inner for step in outer)


def _with_layer(X: Design, model: Linear, others: Operands) -> Operands:
    centre, own = model.centre, others._asdict()
    if isinstance(X, Sparse):
        X = X if centre is None else X.about(centre)
        own["X"], own["indices"], own["indptr"] = X.data, X.indices, X.indptr
    else:
        assert isinstance(X, Dense)
        own["X"] = X.array
        own["centre"] = None if centre is None else np.ascontiguousarray(centre, model.dtype)
        own["grad_X"] = None if others.grad_X is None else as_rows(others.grad_X)
    own["coef"], own["intercept"], own["offset"] = model.coef, model.intercept, X.offset
    return Operands._make(own.values())


@functools.lru_cache(MOST_PLANS)
def job_for(sizes: tuple, dtype: np.dtype, request: Request, given_forms: tuple) -> Job:
    """`sizes` are the numbers of rows, features, classes and CSR entries."""
    (n_rows, n_features, n_classes, n_entries), forms = sizes, Operands(*given_forms)
    coefs, options = [form for form in (forms.coef, forms.second_coef) if form], request.options
    if is_dense := n_entries is None:
        stages = not _is_direct(forms.X, dtype) or bool(forms.centre) or request.squares
        converts = not all(_is_direct(form, dtype) for form in coefs)
    else:
        stages, converts = False, any(form != (dtype, (8, 8 * n_classes)) for form in coefs)
    by_class = [form[0].itemsize for form in (forms.targets, forms.offset) if form]
    has_buffers = options.smoothing or options.softcap or options.z_loss or by_class
    job = Job(
        request.task,
        dtype,
        n_rows,
        n_features,
        n_classes,
        n_entries,
        wanted=Wanted(*map(bool, (forms.grad_coef, forms.grad_intercept, forms.grad_X))),
        stages_X=stages,
        converts_coef=converts,
        has_second_layer=len(coefs) > 1,
        needs_strips=bool(has_buffers or (forms.class_weight and request.task != Task.LOSS)),
        penalises=bool(request.l2),
        squares=request.squares,
        screens=request.screens,
        blanks_unused_rows=False,
        skips=bool(request.skip_below and (forms.grad_coef or forms.grad_X)) and is_dense,
        in_pairs=request.in_pairs and not request.skip_below and dtype.itemsize == 4,
        gathered_bytes=0,
    )
    has_unused = bool(forms.weights) or not math.isnan(options.ignore_index)
    avoids = is_dense and request.avoids_unused_rows and has_unused
    is_ragged = any(len(form[1]) > 2 for form in (forms.X, forms.grad_X) if form)
    if is_ragged or request.task == Task.DIVERGENCE or (avoids and job.work >= SMALL_WORK):
        row_bytes = n_features * (forms.X[0].itemsize + dtype.itemsize * job.wanted.X)
        return job._replace(gathered_bytes=row_bytes + sum(by_class) * n_classes + 64)
    return job._replace(stages_X=True, blanks_unused_rows=True) if avoids else job


def run(X: Design, model: Linear, operands: Operands, request: Request) -> Result:
    """One pass over the rows. It fills those of the `operands` that are results."""
    operands = _with_layer(X, model, operands)
    n_entries = int(operands.indptr[-1] - operands.indptr[0]) if X.is_sparse else None
    sizes = *X.shape, len(model.coef), n_entries
    forms, numbers = forms_of(operands), request.numbers
    chosen = plan(job_for(sizes, model.dtype, request, forms))
    memory, tallies = X.workspace(chosen.size), np.zeros((chosen.n_shares, at.TALLIES_APART))
    if chosen.piece_rows >= X.shape[0] and not chosen.job.gathered_bytes:
        call = _cached_call(chosen, X.shape[0], forms)
        call.launch(chosen.program.whole, tuple(map(id, operands)), numbers, memory, tallies)
    else:
        call = None
        _run_in_pieces(chosen, operands, request, memory, tallies)
    X.release(memory)
    totals = _totals(tallies)
    bad_row = int(totals[at.BAD_ROW]) - 1 if totals[at.BAD_ROW] else None
    return Result(totals[at.LOSS], bad_row, not totals[at.NOT_FINITE], call)


def _totals(tallies: NDArray) -> list[float]:
    """Each tally's sum over the shares, except that the bad row is the first."""
    columns = tallies.T[: at.N_TALLIES].tolist()
    columns[at.BAD_ROW] = sorted(filter(None, columns[at.BAD_ROW]))[:1]
    return list(map(sum, columns))


def _run_in_pieces(
    plan: LayerPlan, operands: Operands, request: Request, memory: NDArray, tallies: NDArray
) -> None:
    def launch(launches: list[Launch], n_rows: int, piece: Operands) -> None:
        arrays, call = tuple(map(id, piece)), _cached_call(plan, n_rows, forms_of(piece))
        call.launch(launches, arrays, request.numbers, memory, tallies)

    before, each, after, _ = plan.program
    model = operands._replace(X=None, targets=None, grad_X=None)
    launch(before, 0, model)
    for rows in _pieces(plan, operands, request):
        piece, is_listed = _piece_of(operands, rows), not isinstance(rows, slice)
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        launch(each, len(numbers), piece)
        if bad_row := _totals(tallies)[at.BAD_ROW]:
            tallies[:, at.BAD_ROW] = numbers[int(bad_row) - 1] + 1
            return
        if piece.results is not None and is_listed:
            operands.results[rows] = piece.results
        if piece.grad_X is not None and (is_listed or operands.grad_X.ndim > 2):
            operands.grad_X[row_index(operands.grad_X, rows)] = piece.grad_X
    launch(after, 0, model)


def _piece_of(operands: Operands, rows: RowIndex) -> Operands:
    """Views of consecutive rows, or copies of listed ones."""
    parts = {name: array[rows] for name in BY_ROW if (array := getattr(operands, name)) is not None}
    if operands.indptr is not None:
        assert isinstance(rows, slice)
        return operands._replace(indptr=operands.indptr[rows.start : rows.stop + 1], **parts)
    X, grad_X = operands.X[row_index(operands.X, rows)], operands.grad_X
    if grad_X is not None:
        is_view = isinstance(rows, slice) and grad_X.ndim == 2
        parts["grad_X"] = grad_X[rows] if is_view else np.empty(X.shape, grad_X.dtype)
    return operands._replace(X=X, **parts)


def _pieces(plan: LayerPlan, operands: Operands, request: Request) -> Iterator[RowIndex]:
    """The rows that count, in even pieces. The results of the others are set to zero."""
    job, ignored = plan.job, request.options.ignore_index
    avoids = job.gathered_bytes and request.avoids_unused_rows
    for start in range(0, job.n_rows, SEARCHED_ROWS):
        span = slice(start, min(start + SEARCHED_ROWS, job.n_rows))
        counts = np.ones(span.stop - start, bool)
        if avoids and operands.weights is not None:
            counts &= operands.weights[span] != 0
        if avoids and not math.isnan(ignored):
            counts &= operands.labels[span] != np.float64(ignored)
        counted, most = start + counts.nonzero()[0], plan.piece_rows
        for out in (operands.results, operands.grad_X) if len(counted) < len(counts) else ():
            if out is not None:
                unused = start + (~counts).nonzero()[0]
                out[unused if out is operands.results else row_index(out, unused)] = 0
        is_copied = len(counted) < len(counts) or max(operands.X.ndim, np.ndim(operands.grad_X)) > 2
        if (is_copied or job.task == Task.DIVERGENCE) and plan.nest == at.OWNS_ROWS:
            most = min(most, max(GATHERED_BYTES // job.gathered_bytes, 1))
        n_pieces = -(-len(counted) // most)
        ends = [len(counted) * piece // n_pieces for piece in range(1, n_pieces + 1)]
        for first, stop in itertools.pairwise([0, *ends]):
            low, high = int(counted[first]), int(counted[stop - 1]) + 1
            yield slice(low, high) if high - low == stop - first else counted[first:stop]
