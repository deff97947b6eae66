"""The sizes at which a fit changes its method, and its caps on memory."""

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
