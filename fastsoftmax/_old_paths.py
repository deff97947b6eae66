"""Pickles name the module that an object came from. These are the names in released pickles."""

import sys
import types

from ._data import dense, samples, sparse
from ._functions import cross_entropy, softmax
from ._regression import fit, loss_grad, model, objective, summary

_MOVED = {
    "_design": [],
    "_design.dense": [dense],
    "_design.sparse": [sparse],
    "_losses": [cross_entropy],
    "_model": [model],
    "_objective": [objective, loss_grad],
    "_samples": [samples],
    "_special": [softmax],
    "_summary": [summary],
    "_trainer": [fit],
}


def _stand_in(name: str, homes: list[types.ModuleType]) -> types.ModuleType:
    module = types.ModuleType(f"{__package__}.{name}")
    for home in homes:
        vars(module).update({key: item for key, item in vars(home).items() if key[0] != "_"})
    return module


sys.modules.update({f"{__package__}.{name}": _stand_in(name, _MOVED[name]) for name in _MOVED})
