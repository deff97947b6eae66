"""Fits on a memory map and on a Dask cluster, and what a task costs."""

import tempfile
from pathlib import Path

import numpy as np

from ..benchmarks.contenders import ours
from ..benchmarks.timing import median_times
from .fits import FASHION_MNIST, fashion_mnist
from .limits import allocated
from .report import duration, table

N_FEATURES, BLOCK_ROWS = 250, 25_000  # a block is 25 MB


def _block(number):
    return np.random.default_rng(number).standard_normal((BLOCK_ROWS, N_FEATURES), np.float32)


def _labels(X):
    return (X[:, :5] + X[:, -5:]).argmax(axis=1) ^ (X[:, 9] > 1)


def _memory_map():
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(
            Path(folder, "X.npy"), "w+", np.float32, (40 * BLOCK_ROWS, N_FEATURES)
        )
        for number in range(40):
            X[number * BLOCK_ROWS :][:BLOCK_ROWS] = _block(number)
        X.flush()
        y = _labels(X)
        ours("fit")(X[:BLOCK_ROWS], y[:BLOCK_ROWS])
        megabytes = allocated(lambda: ours("fit")(X, y)) / 1e6
    return [["Allocated by a fit on a memory-mapped 1 GB file", f"{megabytes:.0f} MB"]]


def _driver_memory():
    import dask
    import dask.array as da

    def peak(n_blocks):
        blocks = [
            da.from_delayed(dask.delayed(_block)(i), (BLOCK_ROWS, N_FEATURES), np.float32)
            for i in range(n_blocks)
        ]
        X = da.concatenate(blocks).persist()
        y = X.map_blocks(_labels, drop_axis=1, dtype=int)
        return allocated(lambda: ours("fit")(X, y)) / 1e6

    peak(1)
    return [
        [f"Allocated on the driver, {n * BLOCK_ROWS:,} rows", f"{peak(n):.0f} MB"] for n in (10, 40)
    ]


def _fashion_mnist(client):
    import dask.array as da

    X, y = fashion_mnist(np.float32)
    halves = client.scatter(np.split(X, 2))
    blocks = da.concatenate(
        [da.from_delayed(half, (len(X) // 2, X.shape[1]), X.dtype) for half in halves]
    )
    times = median_times(
        {"memory": lambda: ours("fit")(X, y), "cluster": lambda: ours("fit")(blocks, y)}, rounds=2
    )
    ratio = times["cluster"] / times["memory"]
    measured = (
        f"{duration(times['cluster'])}, {ratio:.1f}x the {duration(times['memory'])} in memory"
    )
    return [["Fashion-MNIST on two single-threaded workers", measured]]


def _overheads():
    import dask.array as da
    import psutil

    def evaluation(n_blocks, n_features):
        X = da.ones((2 * n_blocks, n_features), chunks=(2, -1), dtype=np.float32)
        objective = ours("Objective")(X, np.arange(len(X)) % 2, n_classes=10)
        return lambda: objective.loss_grad(np.ones(objective.n_params))

    times = median_times({n: evaluation(n, 784) for n in (2, 10, 210)}, rounds=2)
    per_task = (times[210] - times[10]) / 200

    call, sent = evaluation(16, 784), psutil.net_io_counters().bytes_sent
    for _ in range(10):
        call()
    sent = psutil.net_io_counters().bytes_sent - sent
    return [
        ["An evaluation on two empty blocks, 784 x 10 parameters", duration(times[2])],
        ["The same on ten", duration(times[10])],
        ["Each further block, with its share of the reduction", duration(per_task)],
        ["Bytes on the network, per block and evaluation", f"{sent / 160 / 1e3:.0f} kB"],
    ]


def measure():
    from distributed import Client

    rows = _memory_map()
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        rows += _fashion_mnist(client) if FASHION_MNIST.exists() else []
        rows += _driver_memory() + _overheads()
    return table(["What", "Measured"], rows)
