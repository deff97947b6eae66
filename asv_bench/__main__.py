"""The benchmarks' commands. They need the `bench` extra, and ask no questions."""

import argparse
import os
import sys

# Where these are set they tie NumPy's BLAS to an older CPU, which would flatter every comparison.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def main():
    from . import compare, history, peers

    parser = argparse.ArgumentParser(prog="python -m asv_bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    bench = {"action": "append", "metavar": "START"}
    command = commands.add_parser("history", help="measure the commits beside NumPy, and draw that")
    command.add_argument("revisions", nargs="?", default="HEAD", help="a git range; all by default")
    command.add_argument("--steps", type=int, default=10, help="at most this many commits (10)")
    command.add_argument(
        "--bench", **bench, help="the workloads whose names start so, or asv's pattern"
    )
    command.add_argument("--picture", help="where to save it, in place of the site's folder")
    command.set_defaults(run=history.publish)

    command = commands.add_parser("list", help="name the workloads of the history")
    command.set_defaults(run=history.list_workloads)

    command = commands.add_parser("compare", help="fail if the second commit is slower or larger")
    command.add_argument("base")
    command.add_argument("head", nargs="?", default="HEAD")
    command.add_argument("--factor", type=float, default=1.25, help="that counts as worse (1.25)")
    command.add_argument("--bench", **bench, help="only the cases whose names start so")
    command.set_defaults(run=compare.compare)

    command = commands.add_parser("check", help="run every benchmark once, judging no times")
    command.set_defaults(run=history.check)

    command = commands.add_parser("peers", help="race the peers, and rewrite the docs' tables")
    command.add_argument("--only", nargs="+", choices=list(peers.SECTIONS), help="these tables")
    command.set_defaults(run=peers.measure)

    arguments = vars(parser.parse_args())
    del arguments["command"]
    return arguments.pop("run")(**arguments)


if __name__ == "__main__":
    sys.exit(main())
