"""The public functions inside `@njit`: the same formulas, serial, and with fewer options.

Only a few comparisons are compiled into the caller, which links to cached routines for the rest.
"""

from . import losses as losses
from . import sampling as sampling
from . import segments as segments
from . import softmax as softmax
