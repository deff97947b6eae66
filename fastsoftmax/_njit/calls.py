"""How a call of a public function is typed, and compiled into its caller.

Numba's `@overload` would do, but for two costs. It optimises and assembles each layer of helpers
by itself, for seconds. And a call that may raise stops Numba from cancelling the reference counts
of the arguments, whose atomic operations take longer than a short row does.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import lower_builtin

from .._runtime.numba_internals import AbstractTemplate, TypingError, call_step, infer_global

CONSTANTS = ("keepdims", "reduction", "temperature")  # `constant` works on these arguments


class Unsupported(TypeError):
    """Raised with a sentence that starts with the argument's name."""


def is_none(kind: Any) -> bool:
    return isinstance(kind, types.NoneType)


def constant(kind: Any) -> Any:
    """The value of an argument that is omitted or written out, else `NotImplemented`."""
    if isinstance(kind, types.Omitted):
        return kind.value
    return None if is_none(kind) else getattr(kind, "literal_value", NotImplemented)


def _plain(kind: Any) -> Any:
    return numba.typeof(kind.value) if isinstance(kind, types.Omitted) else types.unliteral(kind)


def compiles(function: Callable) -> Callable[[Callable], Callable]:
    """Decorates a function from the types of the supported arguments to a step that takes them."""
    parameters = inspect.signature(function).parameters
    omitted = {name: types.Omitted(each.default) for name, each in parameters.items()}
    # Numba can fold keywords into positions only if they could have been given so.
    folding = inspect.Signature(
        [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in parameters.values()]
    )

    def register(choose: Callable) -> Callable:
        supported = list(inspect.signature(choose).parameters)

        def implementation(kinds: dict[str, Any]) -> Any:
            for name, kind in kinds.items():
                if name not in supported and constant(kind) != parameters[name].default:
                    raise Unsupported(f"{name} is not supported")
            step = choose(*(kinds[n] if n in CONSTANTS else _plain(kinds[n]) for n in supported))
            signature = tuple(_plain(kinds[name]) for name in supported)
            step.compile(signature)
            return step.overloads[signature]

        class Template(AbstractTemplate):
            key = function
            prefer_literal = True
            refusal = None  # kept, because Numba asks again with the constants' values forgotten

            def generic(self, args: tuple, kws: dict[str, Any]) -> Any:
                if self.refusal is None:
                    try:
                        kinds = omitted | inspect.signature(function).bind(*args, **kws).arguments
                        result = implementation(kinds).signature.return_type
                        return result(*kinds.values()).replace(pysig=folding)
                    except TypeError as error:
                        self.refusal = f"fastsoftmax.{function.__name__} inside @njit: {error}"
                raise TypingError(self.refusal)

        infer_global(function)(Template)

        @lower_builtin(function, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
            kinds = dict(zip(parameters, signature.args, strict=True))
            values = dict(zip(parameters, args, strict=True))
            compiled = implementation(kinds)
            passed = [
                context.get_constant_generic(builder, wanted, kinds[name].value)
                if isinstance(kinds[name], types.Omitted)
                else context.cast(builder, values[name], kinds[name], wanted)
                for name, wanted in zip(supported, compiled.signature.args, strict=True)
            ]
            return call_step(context, builder, compiled, passed)

        return choose

    return register
