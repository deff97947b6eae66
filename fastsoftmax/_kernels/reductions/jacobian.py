"""The Jacobian of softmax, whose cost is all in writing it."""

from numpy.typing import NDArray

from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import pointer, pointer_at
from ..._simd.strip import along
from ..memory.blocks import Matrix, corner, direct_rows, is_direct, write_block
from ..memory.panels import data_of


@Threaded
def jacobians(
    share: int,
    n_shares: int,
    n_rows: int,
    p: int,
    out: int,
    kind: int,
    inverse_temperature: float,
    memory: NDArray,
) -> None:
    """`out[j, k] = p[k] * (delta_jk - p[j]) / temperature`, for a share of the rows of `out`.

    Both arrays are contiguous, and given by `id`. `memory` has a row like `p`'s for each share.
    """
    n_classes, size = memory.shape[1], kind & SIZE_BITS
    results = Matrix(data_of(out), kind, n_classes * size, size)
    probabilities, direct = pointer_at(memory, data_of(p)), is_direct(results, memory)
    start, stop = share_of(n_rows, share, n_shares)
    j = start % n_classes
    for i in range(start, stop):
        row, chosen = along(probabilities + (i - j), n_classes, 0.0), probabilities[i]
        target = corner(results, i, 0)
        first = direct_rows(target, memory)[0] if direct else pointer(memory[share])
        result = along(first, n_classes, 0.0)
        for k in range(len(row)):
            result[k] = row[k] * ((0.0 - chosen) * inverse_temperature)
        first[j] = chosen * (1.0 - chosen) * inverse_temperature
        if not direct:
            write_block(target, 1, n_classes, (first, n_classes))
        j = j + 1 if j + 1 < n_classes else 0
