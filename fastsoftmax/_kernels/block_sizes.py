"""The kernels' block sizes and thresholds, with reasons. None changes what a result means."""

# --- Work, which `count_shares` counts in exponentials
MULTIPLY_ADDS_PER_EXP = 12  # in a register tile; converts a matrix product to that unit
# Bytes between two threads' scratch. A core prefetches up to a page beyond what it uses, and would
# keep taking the other's lines away from it.
SHARES_APART = 4096

# --- Matrix products
PACKED_BYTES = 288 << 10  # of the right operand: they stay in a level-2 cache of 512 kB
PACKED_DEPTH_BYTES = 1536  # of each left row: a tile's rows stay in the level-1 cache
DOT_DEPTH = 2048  # entries of a dot product at a time, so that very long rows stay in cache
STREAMED_ROWS = 16  # read side by side: as many as the hardware prefetcher follows
# Adding up the lanes of a dot product costs as much as this many steps, in each precision.
LANE_SUM_STEPS_32, LANE_SUM_STEPS_64 = 6, 4
TRANSPOSE_STEPS = 8  # packing a transposed operand costs as much as this many left rows

# --- Array functions
SHORT_ROW = 48  # up to here, transposing rows into lanes costs less than reducing over lanes
FEW_ENTRIES = 2048  # columns that are too few to fill a vector still take one, up to this length
ROW_BATCH_BYTES = 8 << 10  # three batches of rows are in hand, and must fit the level-1 cache
SPLIT_OVERHEAD = 70_000  # work: the second launch, which it takes to share a row among threads
SPLIT_SLOWDOWN = 1.25  # and its parts do not overlap their passes as whole rows do
PART_ENTRIES = 8192  # of a row that is shared: they stay in cache from their maximum to their sum
SHORT_ROWS_SCRATCH = 32 * SHORT_ROW  # elements; on the stack, and well inside the level-1 cache
CACHED_ROW_BYTES = 4 << 20  # a longer row's stored exponentials go to memory: recompute them
CACHED_STRIP_BYTES = 2 << 20  # the same for a vector's worth of columns, a cache line a row
BLOCK_ELEMENTS = 8192  # of each operand, converted at a time
PANEL_STRIPS = 32  # at most, in a panel of rows that each have a strip
# Rows side by side: enough contiguous bytes for the hardware prefetcher.
PANEL_LANES = BLOCK_ELEMENTS // PANEL_STRIPS

# --- The linear layer
SAMPLE_BLOCK, LARGEST_SAMPLE_BLOCK = 32, 192  # rows: the least and the most in a block
MOST_BLOCK_ROWS = PANEL_LANES  # that a formula takes at a time, from a layer or from logits
ALIGNED_ROWS = 256  # From here, aligned copies of `coef` and of its gradient pay.
# A row's prediction has the same bits among any number of rows, so the order of its sums is always
# chosen as if there were this many.
PREDICTED_ROWS = 4
CACHED_COEF_BYTES = 128 << 10
SAMPLE_BLOCK_BYTES = 160 << 10  # of X and its logits: this block and the next stay in level 2
PREFETCHED_BYTES = 1 << 20  # at most, of the next block: more would push this one out of cache
CLASS_TILE = 192  # classes: a tile of `coef` is one packed block wide
PIECE_ROWS = 512  # more would no longer cheapen a pass over `coef`, and push X out of the cache
PIECE_BYTES = 2 << 20  # of X and its logits, which narrow rows take more rows to fill
FLUSH_SAMPLES = 2048  # gradient sums move to float64 this often, so their error is bounded
SPARSE_PREFETCH = 8  # non-zeros ahead: about one memory latency
SPARSE_TILE = 8  # a listed entry costs about as much as this many of a dense product

# --- Curvature
GRAM_BLOCK = 96  # rows: a tile-wide strip of them fits the level-1 cache
CHOLESKY_BLOCK = 24  # rows updated per pass over the finished part of the factor: four tiles
