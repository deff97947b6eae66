"""What the fused loop needs before and after the rows: `coef` converted, and the sums added up."""

from typing import Any

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.addressed import by_address
from ..._simd.convert import write
from ..._simd.pointer import Pointer, pointer_at, to_address
from ..._simd.product import Rows
from ..._simd.strip import along
from ..._simd.vector import splat
from ..memory.blocks import as_matrix, corner, direct_rows, read_block, rows_from
from .call import Call, Operands, parts_of, unpack
from .scratch import Scratch, as_table, lay_out, scratch_of
from .steps import penalise


@routine
def convert_coef(arrays: Operands, scratch: Scratch, share: int, n_shares: int) -> None:
    """This share's part of each layer's table, unless that is used where it lies."""
    (n_rows, n_columns), is_dense = scratch.table_shape, arrays.indptr.address == 0
    first, stop = share_of(n_rows, share, n_shares)
    for coef, table in (arrays.coef, scratch.coef), (arrays.second_coef, scratch.second_coef):
        if coef.address and coef.address != to_address(table[0]):
            source = corner(as_table(coef, is_dense), first, 0)
            read_block(source, stop - first, n_columns, rows_from(table, first))


@routine
def add_table(out: Rows, adds: bool, table: Rows, shape: tuple[int, int]) -> None:
    """`out (+)= table`, of either precision."""
    for i in range(shape[0]):
        terms, totals = rows_from(table, i)[0], rows_from(out, i)[0]
        for j in range(shape[1]):
            totals[j] = totals[j] + terms[j] if adds else terms[j]


@inline
def copy_of(start: Pointer, copy: int, own_bytes: int) -> Pointer:
    return pointer_at(start, to_address(start) + copy * own_bytes)


@routine
def collect(
    arrays: Operands,
    l2: float,
    scratch: Scratch,
    n_copies: int,
    own_bytes: int,
    share: int,
    n_shares: int,
) -> float:
    """Add up this share's part of the gradients, in a fixed order, and return its penalty.

    `scratch` is that of the first of `n_copies`, which are `own_bytes` apart.
    """
    (n_rows, n_columns), like = scratch.table_shape, scratch.sums[0]
    is_dense, (first, stop) = arrays.indptr.address == 0, share_of(n_rows, share, n_shares)
    grad = as_table(arrays.grad_coef, is_dense)
    if grad.address and grad.address != to_address(scratch.sums[0]):
        for i in range(first, stop):
            out = along(rows_from(direct_rows(grad, like), i)[0], n_columns, 0.0)
            for j in range(len(out)):
                total, row = splat(like, 0.0), rows_from(scratch.sums, i)[0]
                for copy in range(n_copies):
                    total = total + along(copy_of(row, copy, own_bytes), n_columns, 0.0)[j]
                out[j] = total
    if arrays.grad_intercept.address and share == 0:
        for k in range(n_rows if is_dense else n_columns):
            class_sum = 0.0
            for copy in range(n_copies):
                class_sum += copy_of(scratch.class_sums, copy, own_bytes)[k]
            write(
                arrays.grad_intercept.kind, corner(arrays.grad_intercept, 0, k).address, class_sum
            )
    if not l2:
        return 0.0
    coef = as_matrix(scratch.second_coef if arrays.second_coef.address else scratch.coef)
    size = stop - first, n_columns
    return penalise(l2, corner(coef, first, 0), corner(grad, first, 0), size, like)


@kernel
def measure(forms: Call, like: Any) -> tuple[int, int]:
    """The bytes of scratch that the shares have in common, and that each has to itself."""
    arrays, shape, request = parts_of(forms)
    scratch = lay_out(arrays, shape, request, like, 0, 0, False)
    return scratch.shared_bytes, scratch.own_bytes


@Threaded
def prepare(
    share: int, n_shares: int, call: Call, like: Any, memory: NDArray, own_bytes: int, n_copies: int
) -> None:
    arrays, shape, request = unpack(call)
    scratch = scratch_of(arrays, shape, request, like, memory, own_bytes, 0, n_copies)
    convert_coef(arrays, by_address(scratch), share, n_shares)


@Threaded
def finish(
    share: int,
    n_shares: int,
    call: Call,
    like: Any,
    memory: NDArray,
    own_bytes: int,
    tallies: NDArray,
) -> None:
    arrays, shape, request = unpack(call)
    scratch = scratch_of(arrays, shape, request, like, memory, own_bytes, 0, len(tallies))
    tallies[share, 0] += collect(
        arrays, request.l2, by_address(scratch), len(tallies), own_bytes, share, n_shares
    )
