"""Benchmarks: the asv suite, and the comparison with peers. Run `python -m asv_bench --help`."""
