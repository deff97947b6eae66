"""Pickles name the module that an object came from. These are the names in released pickles."""

import functools
import importlib
import sys
import types
from typing import Any

# Each old module, and the modules that now hold what pickles took from it.
_MOVED = {
    # In c054d67:
    "_design": "",
    "_design.dense": "_input.dense",
    "_design.sparse": "_input.sparse",
    "_losses": "_functions.cross_entropy",
    "_model": "_training.model",
    "_objective": "_linear.objective _linear.loss_grad",
    "_samples": "_input.samples",
    "_special": "_functions.softmax",
    "_summary": "_inference.summary",
    "_trainer": "_training.fit",
    # In f55ae48. An `Objective` on Dask holds its graph, which names the functions that read it.
    "_arguments": "",
    "_arguments.memory": "_input.memory",
    "_data": "",
    "_data.dask_blocks": "_input.dask_blocks",
    "_data.dask_table": "_input.dask_table",
    "_data.dense": "_input.dense",
    "_data.distributed": "_input.distributed",
    "_data.reading": "_input.reading",
    "_data.samples": "_input.samples",
    "_data.sparse": "_input.sparse",
    "_data.storage": "_input.read_samples",
}


def _find(homes: str, name: str) -> Any:
    """Import the homes only now, since some need Dask. Tools probe modules for dunder names."""
    for home in () if name.startswith("__") else homes.split():
        module = importlib.import_module(f"{__package__}.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(name)


for _old, _homes in _MOVED.items():
    _stand_in = types.ModuleType(f"{__package__}.{_old}")
    vars(_stand_in)["__getattr__"] = functools.partial(_find, _homes)
    sys.modules[_stand_in.__name__] = _stand_in
