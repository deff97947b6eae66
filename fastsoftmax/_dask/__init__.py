"""Dask collections as input. Nothing here is imported until one is seen.

Tasks are plain Python functions, never Numba dispatchers, which a worker would compile afresh.
They run single-threaded, because the scheduler already gives each core a task.
"""
