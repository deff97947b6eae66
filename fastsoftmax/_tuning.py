"""Every block size and threshold, with its reason. None of them changes what a result means."""

from ._simd.target import REGISTERS

# --- Threads
# Work is counted in exponentials. A launch costs microseconds when the pool is awake and hundreds
# after it has slept, so a thread is worth having for about this many.
WORK_PER_THREAD = 40_000
MULTIPLY_ADDS_PER_EXP = 12  # in a register tile; converts a matrix product to that unit

# --- Register tiles
# Rows x columns accumulators, one load per column and one more fit the registers. Ten or more
# accumulators also hide the latency of a multiply-add on two ports.
TILE_ROWS = 5
TILE_COLUMNS = 4 if REGISTERS == 32 else 2

# --- Array functions
SHORT_ROW = 48  # up to here, transposing rows into lanes costs less than reducing over lanes
FEW_ROWS = 256  # up to here, planning a better loop shape would take longer than it saves
FEW_ENTRIES = 2048  # the same for the length of columns that are too few to fill a vector
ROW_BATCH_BYTES = 8 << 10  # three batches of rows are in hand, and must fit the level-1 cache
SPLIT_ROW = 250_000  # entries; a shorter row is not worth three launches and a second exp
SHORT_ROWS_SCRATCH = 32 * SHORT_ROW  # elements; on the stack, and well inside the level-1 cache
CACHED_ROW_BYTES = 4 << 20  # a longer row's stored exponentials go to memory: recompute them
CACHED_STRIP_BYTES = 2 << 20  # the same for a vector's worth of columns, a cache line a row
BLOCK_ELEMENTS = 8192  # of each operand, converted at a time
PANEL_LANES = 256  # rows side by side: enough contiguous bytes for the hardware prefetcher
PANEL_STRIPS = 32  # at most, in a panel of rows that each have a strip

# --- The fused objective
SAMPLE_BLOCK = 32  # rows: they stay in cache between the logits and the gradient
LARGEST_SAMPLE_BLOCK = 128  # once `coef` outgrows the cache, each pass over it should serve more
CACHED_COEF_BYTES = 128 << 10
SMALL_BLOCK_BYTES = 16 << 10  # narrow rows take more than SAMPLE_BLOCK, to spread a block's set-up
FLUSH_SAMPLES = 2048  # gradient sums move to float64 this often, so their error is bounded
FEW_SAMPLES, FEW_FEATURES = 32, 100  # with more classes than samples, lanes go along the classes
SMALL_MULTIPLY_ADDS = 2_000_000  # below this, planning in Python costs more than threads save
SAMPLES_PER_COPY = 256  # from here an aligned copy of `coef` pays
SAMPLES_PER_SHARE = 16  # fewer would not pay for clearing and adding another thread's gradient
SPARSE_PREFETCH = 8  # non-zeros ahead: about one memory latency

# --- Curvature
GRAM_BLOCK = 96  # rows: a tile-wide strip of them fits the level-1 cache
CHOLESKY_BLOCK = 4 * TILE_ROWS  # rows updated per pass over the finished part of the factor
CHUNK_ELEMENTS = 1 << 20  # per-row temporaries outside the kernels are made this many at a time

# --- Solvers
# Exact Newton steps need a dozen Hessians, where L-BFGS needs a few hundred gradients.
NEWTON_PARAMETERS = 1200  # at most; the factorisation grows with the cube of this
NEWTON_MULTIPLY_ADDS = 2e9  # per Hessian, at most: tens of milliseconds
ALWAYS_NEWTON_PARAMETERS = 100  # up to here a Hessian costs only a few gradients, at any n
PRECONDITIONER_BYTES = 100 << 20  # for the blocks; beyond it they are pooled, and then dropped
MOST_CLASS_BLOCKS = 128  # grouping the classes takes time that grows with the cube of their number
ROWS_PER_FEATURE = 3  # drawn for a block; fewer leave its small eigenvalues too noisy to invert
LEAST_ROWS_DRAWN = 2000
CENTRING_ROWS = 256  # enough to see that a column's offset dwarfs its spread
LARGE_OFFSET = 10  # standard deviations; from here centring is worth its copy of each block
LBFGS_MEMORY = 20  # pairs; fewer when the vectors are so long that they cost more than the data
LBFGS_LEAST_MEMORY = 3
LBFGS_MEMORY_BYTES = 48 << 20

# --- Dask
REDUCTION_WIDTH = 8  # results that one task adds up, and the most that reach the driver
