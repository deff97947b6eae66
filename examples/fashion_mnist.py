"""Fit Fashion-MNIST (Zalando Research, MIT licence) to its optimum.

Debian's dataset-fashion-mnist puts the IDX files in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np

import fastsoftmax as fs


def read_idx(path):
    """An IDX file of bytes, as it is or with .gz added to its name."""
    content = (
        path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    )
    ndim = content[3]
    shape = np.frombuffer(content, ">u4", count=ndim, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * ndim).reshape(shape)


def load(folder, part="train", dtype=np.float32):
    images = read_idx(Path(folder, f"{part}-images-idx3-ubyte"))
    X = images.reshape(len(images), -1).astype(dtype)
    X /= 255
    return X, read_idx(Path(folder, f"{part}-labels-idx1-ubyte"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the four IDX files are")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    arguments = parser.parse_args()
    try:
        train, test = (load(arguments.folder, part, arguments.dtype) for part in ("train", "t10k"))
    except FileNotFoundError as error:
        parser.error(f"there is no {error.filename}")

    start = time.perf_counter()
    model = fs.fit(*train, progress=True)
    print(model)
    print(f"{time.perf_counter() - start:.1f} s, which on a first run includes compiling")
    print(f"test accuracy: {model.score(*test):.4f}")


if __name__ == "__main__":
    main()
