"""The kernels' block sizes and thresholds, with reasons. None changes what a result means."""

from .._simd.target import REGISTERS

# --- Work, which `count_shares` counts in exponentials
MULTIPLY_ADDS_PER_EXP = 12  # in a register tile; converts a matrix product to that unit

# --- Register tiles
# Rows x columns accumulators, one load per column and one more fit the registers. Ten or more
# accumulators also hide the latency of a multiply-add on two ports.
TILE_ROWS = 5
TILE_COLUMNS = 4 if REGISTERS == 32 else 2

# --- Array functions
SHORT_ROW = 48  # up to here, transposing rows into lanes costs less than reducing over lanes
FEW_ROWS = 256  # up to here, planning a better loop shape would take longer than it saves
FEW_ENTRIES = 2048  # columns that are too few to fill a vector still take one, up to this length
ROW_BATCH_BYTES = 8 << 10  # three batches of rows are in hand, and must fit the level-1 cache
LEAST_SHARE_OF_ROW = 20_000  # entries; less is not worth the second launch that sharing rows takes
PART_ENTRIES = 8192  # of a row that is shared: they stay in cache from their maximum to their sum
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
