"""Pickles from release 0.1.0 name the private modules that a model and a summary then had."""

import sys
import types

from ._inference.summary import Summary
from ._training.model import Model

for _old, _class in ("_model", Model), ("_summary", Summary):
    _stand_in = types.ModuleType(f"{__package__}.{_old}")
    setattr(_stand_in, _class.__name__, _class)
    sys.modules[_stand_in.__name__] = _stand_in
