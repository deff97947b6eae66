"""The one supported way to force a route, for tests and benchmarks.

Every route gives the same answers, to the accuracy that is promised. A choice that cannot serve
a problem is passed over, as threads that own classes are for a CSR matrix.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

NESTS = "rows", "classes", "features"
METHODS = "dual", "lbfgs", "cached newton", "newton-cd", "newton-cg", "newton"
PRECONDITIONERS = "class blocks", "rotated", "pooled", "diagonal"


class Route(NamedTuple):
    """None leaves a choice to the package."""

    nest: str | None = None  # what the threads of the linear layer own
    piece_rows: int | None = None  # at most, that they take in one launch
    large: bool = False  # fit every problem as if its Hessian were too dear to start with
    keeps_storage: bool = False  # fit dense rows as dense and CSR as CSR, whatever they hold
    start_with: str | None = None  # a method, if it suits the problem
    without: tuple[str, ...] = ()  # any method but "lbfgs" and "newton-cg"
    preconditioner: str | None = None  # the best that L-BFGS may have
    core_parameters: int | None = None  # at most, that get an exact Hessian beside a diagonal
    stages: list[str] | None = None  # receives the name of each method that fits turn to


_CHOICES = {"nest": NESTS, "start_with": METHODS, "preconditioner": PRECONDITIONERS}
current = Route()


@contextlib.contextmanager
def force(**choices: Any) -> Iterator[list[str]]:
    """Force those fields of `Route` in the whole process, and give the stages that fits take.

    >>> import fastsoftmax as fs
    >>> with force(nest="classes", start_with="newton") as stages:
    ...     model = fs.fit([[0.0], [1.0], [2.0]], [0, 1, 0])
    >>> stages
    ['newton']
    """
    global current
    named = [*choices.items(), *(("start_with", method) for method in choices.get("without", ()))]
    for field, name in named:
        if field in _CHOICES and name not in (None, *_CHOICES[field]):
            raise ValueError(f"{name!r} is not one of {_CHOICES[field]}")
    before, stages = current, list[str]()
    current = current._replace(**choices, stages=stages)
    try:
        yield stages
    finally:
        current = before
