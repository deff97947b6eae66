"""Whether one commit costs more than another.

A shared machine's speed can halve from one second to the next. So each commit has a process, and
the two take turns at a case every few hundredths of a second. Whatever looks worse is measured
again in new processes, since a process can also be unlucky in where its memory lies.
"""

import contextlib
import io
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor

from .costs import CASES, SLOW
from .history import HERE, git, matching

TREES = HERE / ".asv" / "trees"  # They keep their compiled kernels for the next comparison.
TURNS, PASSES = 7, 15
AGREEING = 4  # So many passes decide a case if they are all on one side of the factor.
_sample = None  # in a worker


def _tree(revision):
    """A folder that holds the package as it was at that commit."""
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}")
    if not (tree := TREES / commit).exists():
        archive = subprocess.check_output(
            ["git", "archive", commit, "fastsoftmax"], cwd=HERE.parent
        )
        TREES.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=TREES)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(draft, filter="data")
        shutil.move(draft, tree)
    return tree


def _enter(tree):
    sys.path.insert(0, os.fspath(tree))


def _prepare(name):
    """Returns why this commit cannot run the case, or None."""
    global _sample
    _sample = None
    try:
        _sample = CASES[name]()
        if name not in SLOW:
            _sample()
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def _take_turn():
    return _sample()


def _side_by_side(workers, *call):
    return [future.result() for future in [worker.submit(*call) for worker in workers]]


def _ratios(workers, name):
    """Of each cost at the head to that at the base: the median over the turns."""
    if name in SLOW:
        turns = [_side_by_side(workers, _take_turn)]
    else:
        turns = [[worker.submit(_take_turn).result() for worker in workers] for _ in range(TURNS)]
    return {
        cost: statistics.median(head[cost] / base[cost] for base, head in turns)
        for cost in turns[0][0]
    }


def _one_pass(trees, names, lost):
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _enter, (tree,))) for tree in trees
        ]
        for name in names:
            at_base, at_head = _side_by_side(workers, _prepare, name)
            if at_base:
                print(f"{name}: left out, as the base cannot run it ({at_base})", flush=True)
            elif at_head:
                lost[name] = at_head
            else:
                yield name, _ratios(workers, name)


def compare(base, head, factor, bench):
    names = matching(CASES, bench) if bench else list(CASES)
    trees, found, lost = [_tree(base), _tree(head)], {}, {}
    print(f"Comparing {len(names)} cases. Each figure is the head's cost over the base's.")
    for _ in range(PASSES):
        for name, ratios in _one_pass(trees, names, lost):
            for cost, ratio in ratios.items():
                found.setdefault((name, cost), []).append(ratio)
            print(f"{name}: " + ", ".join(f"{c} {r:.2f}" for c, r in ratios.items()), flush=True)
        suspects = {name for (name, _), each in found.items() if is_in_doubt(each, factor)}
        if not (names := [name for name in names if name in suspects]):
            break
    return verdict(found, lost, factor)


def is_in_doubt(ratios, factor):
    """A few passes clear a case only by a wide margin, since one process can be twice as slow."""
    is_split = min(ratios) <= factor < max(ratios)
    return statistics.median(ratios) > factor**0.5 and (len(ratios) < AGREEING or is_split)


def verdict(found, lost, factor):
    """The exit status, given each cost's ratios and the cases that only the base could run."""
    faults = [f"{name} no longer runs: {why}" for name, why in lost.items()]
    for (name, cost), ratios in found.items():
        if (ratio := statistics.median(ratios)) > factor:
            faults.append(f"{name}: {cost} is {ratio:.2f} times what it was")
    if not (found or lost):
        faults.append("nothing was compared")
    print(*(f"FAILED {fault}" for fault in faults), sep="\n")
    print("The head is worse." if faults else f"Nothing is {factor} times worse.")
    return int(bool(faults))
