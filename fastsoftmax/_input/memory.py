"""Limits on size, so that a hopeless problem is refused before it starts."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_CLASSES = 1 << 24  # labels travel in floating-point lanes, and float32 counts no further
_ALWAYS_AFFORDABLE = 1 << 26  # bytes; importing Numba takes more, so there is no need to ask
# The files that limit memory, by controller, in versions 2 and 1 of Linux's control groups.
_GROUP_LIMITS = {"": ["memory.max", "memory.high"], "memory": ["memory.limit_in_bytes"]}


class TooLargeError(MemoryError, ValueError):
    """What a failed allocation raises, and what every other refusal of an argument does."""


def memory_limit() -> float:
    """In bytes: the least of the machine's memory, and of all limits on this process."""
    import psutil

    limits = [psutil.virtual_memory().total, *_group_limits()]
    if sys.platform != "win32":
        import resource

        kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS
        limits += [resource.getrlimit(kind)[0] for kind in kinds]
    return min(limit for limit in limits if limit > 0)


def _group_limits(root: Path = Path("/")) -> Iterator[int]:
    """A container limits the outermost group in sight. Slurm and systemd use inner ones."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (own := Path(path.lstrip("/")), *own.parents):
            for name in _GROUP_LIMITS.get(controllers, ()):
                with contextlib.suppress(OSError, ValueError):  # not mounted, or "max"
                    yield int((root / "sys/fs/cgroup" / controllers / group / name).read_text())


def check_memory(n_bytes: float, what: str, remedy: str = "") -> None:
    """Refuse `what`, which gives its sizes, if it needs more memory than there is."""
    if n_bytes > _ALWAYS_AFFORDABLE and n_bytes > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} needs at least {n_bytes / 1e9:,.1f} GB, but this process can have only "
            f"{limit / 1e9:,.1f} GB of memory" + (f": {remedy}" if remedy else "")
        )


def check_result(shape: tuple[int, ...], itemsize: int) -> None:
    if (n_bytes := math.prod(shape) * itemsize) > _ALWAYS_AFFORDABLE:
        check_memory(n_bytes, f"a result of shape {shape}")


def check_class_count(n_classes: int) -> None:
    if n_classes > MOST_CLASSES:
        raise ValueError(f"there are {n_classes:,} classes, but the most is {MOST_CLASSES:,}")


def check_parameters(n_classes: int, n_features: int, copies: float) -> None:
    """For work that holds this many `copies` of a model's parameters at once, in float64."""
    count = n_classes * (n_features + 1)
    check_memory(
        8 * copies * count,
        f"a model of {n_classes:,} classes and {n_features:,} features has {count:,} parameters, "
        "and fitting it",
        "use fewer classes or features",
    )
