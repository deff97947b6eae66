"""Run the cases with seeds from FIRST up to STOP: `python -m tests.properties NAME FIRST STOP`."""

import faulthandler
import importlib
import os
import sys
import warnings

os.environ["NUMBA_NUM_THREADS"] = "7"  # whatever the machine has

import numba

from fastsoftmax._runtime import routes, threads

from .draws import Draw
from .guard_pages import guard_pages

WORK_PER_THREAD = threads.WORK_PER_THREAD


def run(cases, seed):
    draw = Draw(seed)
    case = cases[seed % len(cases)]
    draw.note("case", case.__name__)
    numba.set_num_threads(draw.one_of("threads", 1, 2, 3, 7))
    threads.WORK_PER_THREAD = draw.one_of("work_per_thread", WORK_PER_THREAD, 100)
    route = {
        "loop": draw.one_of("loop", None, *routes.LOOPS),
        "piece_rows": draw.one_of("piece_rows", None, None, 50),
    }
    with routes.force(**route), guard_pages(draw.flag("guard_at_end", 0.7)):
        case(draw)


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("error")
    name, first, stop = sys.argv[1:]
    module = importlib.import_module(f"{__package__}.{name}")
    for seed in range(int(first), int(stop)):
        run(module.CASES, seed)
    print(f"\n{int(stop) - int(first)} cases passed")
