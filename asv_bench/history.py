"""asv over the project's commits, each in an environment of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .benchmarks.contenders import NO_SKIPPING

HERE = Path(__file__).parent
SITE = HERE / ".asv" / "html"
# A process for every case would be slow, and each suite's `setup_cache` runs all of them anyway.
ONE_CASE_EACH = (
    r"^(kernels.*'predict|fits.*'digits'|scaling.(Threads|Growth.*, 1,)|startup"
    r"|many_classes.*time.*x 1,000', 'gradients"
    r"|embedded.*'softmax', 2)"
)
OUR_COSTS = r"\.(time|peakmem)_.*'fastsoftmax'\)"  # no commit changes what naive NumPy costs


def asv(*arguments):
    command = [sys.executable, "-m", "asv", *map(str, arguments)]
    return subprocess.run(command, cwd=HERE, stdin=subprocess.DEVNULL).returncode


def _describe_machine():
    return asv("machine", "--yes")


def publish(revisions, steps, bench):
    status = _describe_machine() or asv(
        "run",
        revisions,
        "--steps",
        steps,
        "--bench",
        bench,
        "--skip-existing-successful",
        "--show-stderr",
    )
    if failure := asv("publish"):
        return failure
    _draw_speedups()
    print(f"The site is in {SITE}. Serve it with: python -m http.server -d {SITE}")
    return status


def compare(base, head, factor, bench):
    options = "--factor", factor, "--bench", bench, "--attribute", "rounds=2", "--show-stderr"
    return _describe_machine() or asv("continuous", base, head, *options)


def check():
    os.environ[NO_SKIPPING] = "1"
    here, quickly = ("--python", "same"), ("--quick", "--dry-run", "--bench", ONE_CASE_EACH)
    return (
        _describe_machine() or asv("check", *here) or asv("run", *here, *quickly, "--show-stderr")
    )


def _draw_speedups():
    """The site needs scripts from the internet, so its main picture is also kept as a PNG."""
    import matplotlib.pyplot as plt
    import numpy as np

    name = "kernels.Ratios.track_speedup"
    graphs = sorted(
        path for path in SITE.glob(f"graphs/**/{name}.json") if "summary" not in path.parts
    )
    if not graphs:
        return
    index = json.loads((SITE / "index.json").read_text())
    families = np.array(
        [label.strip("'").split()[0] for label in index["benchmarks"][name]["params"][0]]
    )
    revisions, rows = zip(*json.loads(graphs[0].read_text()), strict=True)
    speedups = np.array([row or [None] * len(families) for row in rows], float)
    commits = [index["revision_to_hash"][str(revision)][:7] for revision in revisions]
    figure, ax = plt.subplots(figsize=(9, 5), layout="constrained")
    ax.set_prop_cycle(color=plt.colormaps["tab20"].colors)
    for family in dict.fromkeys(families):
        ax.semilogy(
            commits,
            np.exp(np.log(speedups[:, families == family]).mean(axis=1)),
            "o-",
            label=family,
        )
    ax.set(xlabel="commit", ylabel="speed-up over naive NumPy (geometric mean)")
    figure.legend(loc="outside right upper")
    figure.savefig(SITE / "history.png")
