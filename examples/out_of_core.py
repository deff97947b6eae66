"""The same fit from a memory-mapped file, and from blocks on a Dask cluster."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

import fastsoftmax as fs


def read_rows(path, block_info):
    """Each worker reads its own rows, so none of them passes through this process."""
    (start, stop), _ = block_info[None]["array-location"]
    return np.array(np.load(path, mmap_mode="r")[start:stop])


def main(path):
    rng = np.random.default_rng(0)
    np.save(path, rng.standard_normal((100_000, 100), np.float32))
    mapped = np.load(path, mmap_mode="r")
    y = (mapped[:, :4] + rng.gumbel(size=(len(mapped), 4))).argmax(axis=1)
    print("memory map:", fs.fit(mapped, y))

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        X = da.map_blocks(read_rows, path, chunks=((25_000,) * 4, (100,)), meta=mapped[:0].copy())
        model = fs.fit(X, y)
        print("cluster:   ", model)
        print("mean probabilities:", model.predict_proba(X).mean(axis=0).compute().round(2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "X.npy"))
