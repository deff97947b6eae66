"""About how many cycles each loop nest would take for a job, and on how many threads.

The nests do the same arithmetic. They differ in what they move through memory, in how often they
launch threads, and in how many threads they can keep busy. The rates only have to rank them.
"""

from typing import NamedTuple

from .._kernels import block_sizes
from .._kernels.linear.call import OWNS_CLASSES, OWNS_FEATURES, OWNS_ROWS
from .._kernels.linear.scratch import class_step
from .._kernels.memory.blocks import padded
from .._simd.product import TILE_BYTES
from .._simd.target import REGISTER_BYTES
from .job import Job

CACHE_BYTES = 512 << 10  # what stays in a core's own caches
FAR_BYTE = 0.03  # to read a byte from beyond them, while the arithmetic goes on
SHARED_BYTE = 0.2  # to take one from memory or from another core, with nothing else to do
FRESH_BYTE = 0.3  # to fill, add up and free a byte of scratch, whose page may be new
EXPONENTIALS = 12  # for a register of logits to go through a formula
ROW_REDUCTIONS = 250  # for the maximum and the sums along one row's lanes
PIECE = 60_000  # for Python to launch the phases of one piece of the rows
SPARSE_ENTRY = 4  # to read a CSR entry, and for each register that it is multiplied by
ROWS_PER_SHARE = 16  # fewer would not fill a vector


class Estimate(NamedTuple):
    cycles: float
    n_shares: int


def estimates(job: Job, n_threads: int) -> dict[int, Estimate]:
    """For each nest that can do the job."""
    return (_sparse if job.is_sparse else _dense)(job, n_threads)


def _dense(job: Job, n_threads: int) -> dict[int, Estimate]:
    n, d, n_classes, size = job.n_rows, job.n_features, job.n_classes, job.dtype.itemsize
    lanes, coef_bytes = REGISTER_BYTES // size, n_classes * d * size
    n_pieces = -(-n // block_sizes.PIECE_ROWS)
    # Two multiply-adds of a register start in each cycle.
    products = job.n_products * n * d * n_classes / lanes / 2
    across_rows = products + padded(n, 2 * lanes) * n_classes * EXPONENTIALS / lanes
    across_rows += job.converts_coef * coef_bytes * FRESH_BYTE

    def far(n_bytes: float) -> float:
        return n_bytes * FAR_BYTE * (n_bytes > CACHE_BYTES)

    def reading_again(n_rows: int) -> float:
        """X, for the gradient, if so many of its rows have left the caches since the logits."""
        return n * d * size * SHARED_BYTE * (n_rows * d * size > 16 * CACHE_BYTES)

    def launches(n_shares: int) -> float:
        return n_pieces * PIECE * (n_shares > 1 or n_pieces > 1)

    # Threads that own rows each sweep `coef` for every block, and sum a copy of its gradient.
    shares = max(min(n_threads, n // ROWS_PER_SHARE), 1)
    block = min(max(4 * n_classes, block_sizes.SAMPLE_BLOCK), block_sizes.LARGEST_SAMPLE_BLOCK)
    through_logits = 8 * n / block * far(block * n_classes * size)
    sweeps = -(-n // block) * far(job.n_products * coef_bytes) + through_logits
    sweeps += job.wanted.coef * reading_again(min(n, block))
    copies = job.wanted.coef * (shares > 1) * shares * coef_bytes * FRESH_BYTE
    result = {OWNS_ROWS: Estimate((across_rows + sweeps + copies) / shares, shares)}

    # Threads that own classes pack `coef` for every piece, and pass the logits to one another.
    shares = max(min(n_threads, n_classes // lanes), 1)
    arithmetic = products * padded(n_classes, shares * lanes) / n_classes
    arithmetic /= 2 if job.skips or job.in_pairs else 1
    along_rows = n * (ROW_REDUCTIONS + padded(n_classes, 2 * lanes) * EXPONENTIALS / lanes)
    passed_logits = 2 * n * n_classes * size * SHARED_BYTE
    moved = n_pieces * job.n_products * far(coef_bytes) + passed_logits
    each = n * d * size * SHARED_BYTE * (1 + job.wanted.X) + launches(shares)
    result[OWNS_CLASSES] = Estimate((arithmetic + along_rows + moved) / shares + each, shares)

    # Threads that own features share one gradient, and read X from memory again to make it.
    # Each sweeps all of `coef` for its rows' logits, and reads all the others' residuals.
    if job.wanted.coef or job.wanted.X:
        shares = max(min(n_threads, d * size // TILE_BYTES), 1)
        forward_shares = max(min(shares, -(-n // 4)), 1)
        moved = reading_again(n) + through_logits
        moved += n_pieces * (job.n_products - 1) * far(coef_bytes)
        cycles = (across_rows + moved) * (1 / shares + 1 / forward_shares) / 2
        each = -(-n // (block * forward_shares)) * far(coef_bytes) + launches(shares)
        result[OWNS_FEATURES] = Estimate(cycles + each + passed_logits * (shares > 1), shares)
    return result


def _sparse(job: Job, n_threads: int) -> dict[int, Estimate]:
    n_entries, step = job.n_entries or 0, class_step(job.n_classes)
    registers = step * 8 // REGISTER_BYTES
    work = (job.n_products * n_entries + 4 * job.n_rows) * SPARSE_ENTRY * (1 + registers)
    table_bytes = job.wanted.coef * job.n_features * step * 8

    # Each thread that owns rows has sums of its own, which its entries have to pay for.
    shares = min(n_threads, job.n_rows, max(job.scratch_bytes // max(table_bytes, 1), 2))
    shares = max(min(shares, n_entries // max(job.n_features * job.wanted.coef, 1)), 1)
    result = {OWNS_ROWS: Estimate(work / shares + table_bytes * SHARED_BYTE, shares)}

    # Threads that own features share the sums, but each has to read every entry.
    if job.wanted.coef:
        each = 2 * n_entries * SPARSE_ENTRY + job.n_rows * step * 8 * SHARED_BYTE + PIECE
        cycles = (work + table_bytes * SHARED_BYTE) / n_threads + each
        result[OWNS_FEATURES] = Estimate(cycles, n_threads)
    return result
