"""The vector registers of the CPU that kernels are compiled for."""

from .._runtime.numba_internals import TARGET

FEATURES, REGISTER_BYTES, REGISTERS = TARGET.features, TARGET.register_bytes, TARGET.registers
CACHE_LINE = 64
BYTES_IN_FLIGHT = 4096  # what one core can stream in the time that a load from memory takes
# A vector is two registers. Each step of a formula then gives the CPU two independent chains, and
# a loop's own instructions are spread over twice the work. Four gain little more, and spill.
VECTOR_BYTES = 2 * REGISTER_BYTES
ROW_ALIGNMENT = max(VECTOR_BYTES, CACHE_LINE)  # scratch rows are padded to this many bytes
