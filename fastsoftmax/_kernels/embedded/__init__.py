"""Serial entry points for `@njit` functions and C, which have no Python to plan for them."""
