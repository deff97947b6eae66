"""The one supported way to force a route, or to see which was taken, for tests and benchmarks.

Every route gives the same answers, to the accuracy that is promised.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

LOOPS = "fused", "pieces"
METHODS = (
    "dual",
    "cheap newton",
    "lbfgs until near",
    "lbfgs",
    "cached newton",
    "newton-cd",
    "newton-cg",
    "newton",
)
PRECONDITIONERS = "class blocks", "diagonal"
# What a fit can do without. A benchmark switches each off in turn, to show that it still pays.
OPTIONAL = {
    "dual": "Dual coordinate ascent",
    "head start": "L-BFGS first on small problems",
    "cached newton": "Newton steps on a cached Hessian",
    "newton-cd": "Newton steps by coordinates",
    "cheap newton": "Factorised steps first, on a lasso's few parameters",
    "newton": "Factorised Newton steps",
    "class blocks": "The preconditioner of class blocks",
    "working set": "The working set of features",
    "projection": "A lasso's proof by projection",
    "reuse": "A lasso's Hessian, kept for its last steps",
    "span": "Principal components for wide rows",
    "sparse hessian": "The Hessian from CSR rows",
    "partial hessian": "The Hessian of a few classes of each feature",
    "other storage": "A copy in the other storage",
}


class Route(NamedTuple):
    """None leaves a choice to the package."""

    loop: str | None = None  # of the linear layer, where that can serve
    piece_rows: int | None = None  # at most, in the loop by pieces
    large: bool = False  # fit every problem as if its Hessian were too dear to start with
    start_with: str | None = None  # a method
    without: tuple[str, ...] = ()  # any of `OPTIONAL`
    preconditioner: str | None = None  # of L-BFGS
    taken: list[str] | None = None  # receives each method, preconditioner and optional path


_CHOICES = {"loop": LOOPS, "start_with": METHODS, "preconditioner": PRECONDITIONERS}
current = Route()


@contextlib.contextmanager
def force(**choices: Any) -> Iterator[list[str]]:
    """Force those fields of `Route` in the whole process, and give what fits then take, in order.

    It is an error if no fit obeyed `start_with` or `preconditioner`.

    >>> import fastsoftmax as fs
    >>> with force(loop="pieces", start_with="newton") as taken:
    ...     model = fs.fit([[0.0], [1.0], [2.0]], [0, 1, 0])
    >>> taken
    ['newton']
    """
    global current
    named = [(name, _CHOICES[field]) for field, name in choices.items() if field in _CHOICES]
    for name, allowed in named + [(path, tuple(OPTIONAL)) for path in choices.get("without", ())]:
        if name is not None and name not in allowed:
            raise ValueError(f"{name!r} is not one of {allowed}")
    before, taken = current, list[str]()
    current = current._replace(**choices, taken=taken)
    try:
        yield taken
    finally:
        current = before
    for name in taken:
        record(name)
    first = next(iter(methods(taken)), None)
    if choices.get("start_with") not in (None, first):
        raise RuntimeError(f"start_with={choices['start_with']!r} was ignored: fits took {taken}")
    if choices.get("preconditioner") not in (None, *taken):
        raise RuntimeError(f"preconditioner={choices['preconditioner']!r} was ignored: {taken}")


def methods(taken: list[str]) -> list[str]:
    return [name for name in taken if name in METHODS]


def record(name: str) -> None:
    if current.taken is not None and name not in current.taken:
        current.taken.append(name)


def allows(path: str) -> bool:
    return path not in current.without


def takes(path: str) -> bool:
    """Whether an optional path is allowed, for a caller that will then take it."""
    if allows(path):
        record(path)
    return allows(path)
