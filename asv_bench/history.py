"""asv over the project's commits, each in an environment of its own."""

import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from .benchmarks.contenders import NO_SKIPPING
from .benchmarks.speedups import HEADLINE, WORKLOADS

HERE = Path(__file__).parent
SITE, RESULTS = HERE / ".asv" / "html", HERE / ".asv" / "results"
SPEEDUP = "speedups.Speedup.track_speedup"
# The seconds that two cores take to build a commit, to measure a workload, and to compile for a
# family of them. They only give the first estimate.
BUILDING, MEASURING, COMPILING = 10, 4, 6
# A process for every case would be slow.
ONE_CASE_EACH = (
    r"^((kernels|speedups).*'predict|fits.*'digits'|scaling.(Threads|Growth.*, 1,)|startup"
    r"|many_classes.*time.*x 1,000', 'gradients|segments.*length 300|embedded.*'softmax', 2)"
)


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=HERE, text=True).strip()


def asv(*arguments, is_quiet=False):
    command = [sys.executable, "-m", "asv", *map(str, arguments)]
    if not is_quiet:
        return subprocess.run(command, cwd=HERE, stdin=subprocess.DEVNULL).returncode
    result = subprocess.run(command, cwd=HERE, input="", capture_output=True, text=True)
    if result.returncode:
        lines = (result.stdout + result.stderr).splitlines()
        print(*(line for line in lines if "n/a" not in line), sep="\n")
    return result.returncode


def matching(names, starts):
    return [name for name in names if name.startswith(tuple(starts))]


def list_workloads():
    print("\n".join(f"{name}  (default)" if name in HEADLINE else name for name in WORKLOADS))


def spread(revisions, steps):
    """So many commits, evenly from the oldest to the newest."""
    commits = git("rev-list", "--first-parent", "--reverse", revisions).split()
    steps = min(steps, len(commits))
    return [commits[-1 - (len(commits) - 1) * i // max(steps - 1, 1)] for i in range(steps)][::-1]


def recorded(commit):
    """This machine's speed-ups at that commit, by workload."""
    from asv.machine import Machine

    figures = {}
    for path in RESULTS.glob(f"{Machine.get_unique_machine_name()}/{commit[:8]}-*.json"):
        content = json.loads(path.read_text("utf-8"))
        entry = dict(
            zip(content["result_columns"], content["results"].get(SPEEDUP, []), strict=False)
        )
        for name, value in zip(
            entry.get("params", [[]])[0], entry.get("result") or [], strict=False
        ):
            if value is not None and not math.isnan(value):
                figures[name.strip("'")] = value
    return figures


def publish(revisions, steps, bench, picture):
    """Measure what is not yet recorded. Then show all that is, even after Ctrl-C."""
    names = matching(WORKLOADS, bench) if bench else HEADLINE
    commits, status = spread(revisions, steps), asv("machine", "--yes", is_quiet=True)
    try:
        if names:
            status = status or _measure(commits, names)
        for commit in [] if names else commits:  # It may be a pattern of asv's own.
            status |= asv("run", f"{commit}^!", "--show-stderr", *(f"--bench={b}" for b in bench))
    except KeyboardInterrupt:
        print("\nStopped. What was measured is kept, and the same command goes on from there.")
        status = 130
    figures = {commit: found for commit in commits if (found := recorded(commit))}
    if names and figures:
        print(table(figures, names))
    if any(RESULTS.glob("*/*-*.json")) and not asv("publish", is_quiet=True):
        print(f"The site is in {SITE}. Serve it with: python -m http.server -d {SITE}")
    if names and figures:
        draw(figures, names, picture or SITE / "history.png")
    return status


def _measure(commits, names):
    missing = {commit: [n for n in names if n not in recorded(commit)] for commit in commits[::-1]}
    missing, status = {commit: own for commit, own in missing.items() if own}, 0
    each = BUILDING + MEASURING * len(names) + COMPILING * len({name.split()[0] for name in names})
    for done, (commit, own) in enumerate(missing.items()):
        left, start = len(missing) - done, time.monotonic()
        print(f"{commit[:7]}: {left} to go, in about {math.ceil(left * each / 60)} min", flush=True)
        pattern = re.escape(SPEEDUP) + rf"\('({'|'.join(map(re.escape, own))})'\)"
        status |= asv("run", f"{commit}^!", "--bench", pattern, "--show-stderr", is_quiet=True)
        each = time.monotonic() - start if done else each  # The first also makes the environment.
    return status


def table(figures, names):
    """A column for each commit. A dash marks a workload that it cannot run."""
    width, lines = max(map(len, names)), [("", [commit[:7] for commit in figures])]
    for name in names:
        lines.append(
            (name, [f"{own[name]:.1f}x" if name in own else "-" for own in figures.values()])
        )
    rows = [label.ljust(width) + "".join(cell.rjust(9) for cell in cells) for label, cells in lines]
    return "\n".join(["Speed-up over naive NumPy, oldest commit first:", *rows])


def draw(figures, names, path):
    """The site needs scripts from the internet, so its main picture is also kept as a PNG."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    ax = figure.subplots()
    for name in names:
        ax.semilogy([own.get(name, math.nan) for own in figures.values()], "o-", label=name)
    ax.axhline(1, color="grey", linestyle="--", label="naive NumPy")
    ax.set_xticks(range(len(figures)), [commit[:7] for commit in figures], rotation=30)
    ax.set(xlabel="commit, oldest first", ylabel="speed-up over naive NumPy")
    ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.yaxis.set_major_formatter("{x:g}x")
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=100)
    print(f"The picture is {path}.")
    return figure


def check():
    os.environ[NO_SKIPPING] = "1"
    here, quickly = ("--python", "same"), ("--quick", "--dry-run", "--bench", ONE_CASE_EACH)
    status = asv("machine", "--yes", is_quiet=True) or asv("check", *here)
    return status or asv("run", *here, *quickly, "--show-stderr", is_quiet=True)
