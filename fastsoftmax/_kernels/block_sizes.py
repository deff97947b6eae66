"""The kernels' block sizes and thresholds, with reasons. None changes what a result means."""

from .._simd.target import REGISTERS

# --- Work, which `count_shares` counts in exponentials
MULTIPLY_ADDS_PER_EXP = 12  # in a register tile; converts a matrix product to that unit

# --- Register tiles
# Rows x columns accumulators, one load per column and one more fit the registers. Ten or more
# accumulators also hide the latency of a multiply-add on two ports.
TILE_ROWS = 5
TILE_COLUMNS = 4 if REGISTERS == 32 else 2
TALL_TILE_ROWS = 6  # fills the registers, where 5 divides the usual numbers of classes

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
PANEL_LANES = 256  # rows side by side: enough contiguous bytes for the hardware prefetcher
PANEL_STRIPS = 32  # at most, in a panel of rows that each have a strip

# --- The fused objective
SAMPLE_BLOCK = 32  # rows: they stay in cache between the logits and the gradient
LARGEST_SAMPLE_BLOCK = 128  # once `coef` outgrows the cache, each pass over it should serve more
CACHED_COEF_BYTES = 128 << 10
SMALL_BLOCK_BYTES = 16 << 10  # narrow rows take more than SAMPLE_BLOCK, to spread a block's set-up
NARROW_ROW_BYTES = 512  # up to here, a block's transpose may cost less than its lane sums
LANE_SUM_COST = 12  # a transpose pays while a tile's width over this exceeds d / K
FLUSH_SAMPLES = 2048  # gradient sums move to float64 this often, so their error is bounded
SAMPLES_PER_COPY = 256  # from here an aligned copy of `coef` pays
SAMPLES_PER_SHARE = 16  # fewer would not pay for clearing and adding another thread's gradient
SPARSE_PREFETCH = 8  # non-zeros ahead: about one memory latency

# --- A layer in pieces of rows
GRADIENT_SCRATCH, LOSS_SCRATCH = (
    92_000_000,
    26_000_000,
)  # bytes; in all, under 128 and 32 MB
SPARE_PARTS = 8  # the loss's buffers, and a float64 sum, may each take one such part more
PIECE_BYTES = 4 << 20  # for few classes: X and its logits stay in cache, and launches are rare
PRODUCT_BLOCK_BYTES = 288 << 10  # two blocks, one in use and one arriving, fit the level-2 cache
PIECE_ROWS = 512  # more would no longer cheapen a pass over `coef`, and push X out of the cache
FEW_PIECE_ROWS = 64  # threads are left idle rather than have their scratch cut pieces below this
FEW_SAMPLES = 16  # up to here, dot products with `coef` in place beat transposing it
FLUSH_PIECES = 16  # the gradient moves to float64 this often
STREAMED_ROWS = 16  # of wide data, read side by side: as many as the hardware prefetcher follows
CHUNK_BYTES = 128 << 10  # those rows and `coef`, for one chunk of features, fit the level-2 cache
WIDE_PIECE_BYTES = 48 << 20  # of X, which may have to be gathered; smaller ones lose to launches
STEPS_AHEAD = 4  # of a register tile: about the latency of the level-2 cache
SPARSE_TILE = 8  # a listed entry costs about as much as this many of a dense product

# --- Who owns what. These are where the loop nests were measured to cross.
SMALL_COEF = 150_000  # entries; the copies of a larger one would each need fresh pages
SMALL_LAYER = 1_500_000  # multiply-adds; up to here, Python's staging outlasts the arithmetic
MANY_CLASSES = 96  # fewer would not fill the tiles of two threads
MANY_UNFUSED_CLASSES = 256  # from here tiles win on narrow rows, unless the fused pass can be used
MANY_FEATURES = 2048  # fewer would leave each thread too short a run of each row
LARGE_COEF_BYTES = 384 << 10  # it no longer stays in cache beside its gradient
SWEEPING_ROWS = 64  # from here a pass over `coef` serves enough rows to bear a slower cache
SWEPT_COEF_BYTES = (2560 if REGISTERS == 32 else 768) << 10  # at most; larger tiles load less
SWEPT_UNFUSED_BYTES = (1024 if REGISTERS == 32 else 768) << 10
CLASS_OVERHEAD = 48  # a class's logits take the room of this many features

# --- Curvature
GRAM_BLOCK = 96  # rows: a tile-wide strip of them fits the level-1 cache
CHOLESKY_BLOCK = 4 * TILE_ROWS  # rows updated per pass over the finished part of the factor
