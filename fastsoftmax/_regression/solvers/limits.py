"""The sizes at which a fit changes its method, and its caps on memory."""

# Exact Newton steps need a dozen Hessians, where L-BFGS needs a few hundred gradients.
NEWTON_PARAMETERS = 1200  # at most; the factorisation grows with the cube of this
NEWTON_MULTIPLY_ADDS = 2e9  # per Hessian, at most: tens of milliseconds
ALWAYS_NEWTON_PARAMETERS = 100  # up to here a Hessian costs only a few gradients, at any n
STEPS_FOR_A_HESSIAN = (
    6  # if one costs more L-BFGS steps than this, a dense L2 fit tries those first
)

# Newton's method also takes over from L-BFGS where that is slow.
RESCUE_PARAMETERS = 5000  # at most: three copies of such a Hessian are 600 MB
RESCUE_STEPS = 3  # L-BFGS first gets as much work as this many Newton steps would take
RESCUE_PASSES = 300  # or this many passes over the data, if a Newton step takes only seconds:
RESCUE_MULTIPLY_ADDS = 2e11

# Dual ascent takes passes in proportion to C times a row's squared norm; L-BFGS, to its root.
DUAL_STIFFNESS = 40
DUAL_BYTES = 256 << 20  # for its (n, K) probabilities; or the room that L-BFGS would take:
DUAL_COEF_COPIES = 12

PRECONDITIONER_BYTES = 100 << 20  # for the blocks; beyond it they are pooled, and then dropped
MOST_CLASS_BLOCKS = 128  # grouping the classes takes time that grows with the cube of their number
ROWS_PER_FEATURE = 3  # drawn for a block; fewer leave its small eigenvalues too noisy to invert
LEAST_ROWS_DRAWN = 2000
LARGE_OFFSET = 20  # spreads; from here centring is worth its copy of each block
WILD_CELL = 1000  # spreads; a sample of rows would miss the curvature of one so far out
CORE_PARAMETERS = 600  # at most, that get an exact Hessian beside a diagonal preconditioner
CONFUSION_CLASSES = 2000  # at most, for the intercepts' own (K, K) Hessian
LBFGS_MEMORY = 20  # pairs; fewer when the vectors are so long that they cost more than the data
LBFGS_LEAST_MEMORY = 3
LBFGS_MEMORY_BYTES = 48 << 20
