"""Random sizes, dtypes, layouts and threads, and the comparison with the exact answer."""

import math

import ml_dtypes
import numpy as np
import scipy.sparse

from ..helpers import fenced

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(code) for code in ("f4", "f4", "f4", "f8", "f8", "f8", "f2", ">f4", ">f8")]
FLOATS.append(BFLOAT16)
INTEGERS = [np.dtype(code) for code in ("u1", "i1", "i2", "i4", "i8", "?")]
LAYOUTS = "C", "C", "C", "Fortran", "strided", "reversed", "padded", "unaligned"


class Draw:
    """One case's choices. It prints each as it makes it, so that a crash leaves them behind."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        print(f"\nseed {seed}:", end=" ")

    def note(self, name, value):
        print(f"{name}={value}", end=" ", flush=True)
        return value

    def one_of(self, name, *choices):
        return self.note(name, choices[self.rng.integers(len(choices))])

    def flag(self, name, chance=0.5):
        return self.note(name, bool(self.rng.random() < chance))

    def sizes(self, name, *largest, most):
        """Each is even in its logarithm, and their product is at most `most`."""
        while True:
            sizes = [int((top + 1) ** self.rng.random()) for top in largest]
            if math.prod(sizes) <= most:
                return self.note(name, sizes)

    def array(self, name, values, *dtypes):
        """The values, rounded to one of the dtypes, in any layout."""
        dtype = self.one_of(name, *dtypes)
        if dtype.kind in "ub":
            values = np.abs(values)
        values = np.asarray(values).astype(dtype)
        layout = self.one_of(name, *LAYOUTS) if values.ndim else "C"
        if layout == "Fortran":
            return fenced(np.asfortranarray(values))
        if layout == "strided":
            return fenced(np.repeat(values, 2, axis=-1))[..., 1::2]
        if layout == "reversed":
            return np.flip(fenced(np.flip(values).copy()))
        if layout == "padded":
            return fenced(np.concatenate([values[..., :3], values], -1))[..., -values.shape[-1] :]
        if layout == "unaligned":
            memory = fenced(np.frombuffer(values.tobytes() + b"\0", np.uint8))
            return memory[:-1].view(dtype).reshape(values.shape)
        return fenced(values) if self.rng.random() < 0.5 else values.copy()

    def out(self, name, shape, dtype):
        return self.array(name, np.full(shape, np.nan), np.dtype(dtype))

    def csr(self, values, repeats):
        """With `repeats`, rows are unsorted, and hold each entry as up to 40 equal parts."""
        rows, columns = np.nonzero(values)
        data = values[rows, columns]
        if repeats:
            parts = self.rng.integers(1, self.one_of("parts", 3, 41), len(data))
            rows, columns, data = (np.repeat(a, parts) for a in (rows, columns, data / parts))
            order = np.lexsort([self.rng.random(len(rows)), rows])
            columns, data = columns[order], data[order]
        indptr = np.r_[0, np.bincount(rows, minlength=len(values)).cumsum()]
        X, index = scipy.sparse.csr_array(values.shape), self.one_of("index", "i4", "i8")
        X.data = fenced(data.astype(self.one_of("data", "f4", "f8", "f8", "i2")))
        X.indices, X.indptr = fenced(columns.astype(index)), fenced(indptr.astype(index))
        return X


def exact(array):
    """What it holds, in float64."""
    if scipy.sparse.issparse(array):
        arrays = array.data.astype(float), array.indices.copy(), array.indptr.copy()
        return scipy.sparse.csr_array(arrays, array.shape).toarray()
    return None if array is None else np.array(array, float)


def epsilon(dtype):
    return float(ml_dtypes.finfo(np.dtype(dtype).newbyteorder("=")).eps)


def assert_within(name, result, expected, error):
    """Besides that `error`, a result may have been rounded to its own dtype."""
    dtype, result = np.asarray(result).dtype, exact(result)
    assert result.shape == np.shape(expected), f"{name} has shape {result.shape}"
    tiny = float(ml_dtypes.finfo(dtype.newbyteorder("=")).smallest_normal)
    with np.errstate(invalid="ignore"):
        allowed = error + epsilon(dtype) * np.abs(expected) + tiny
        is_near = np.isfinite(expected) & (np.abs(result - expected) <= allowed)
    is_right = is_near | (result == expected) | (np.isnan(result) & np.isnan(expected))
    if not is_right.all():
        place = np.unravel_index(is_right.argmin(), is_right.shape)
        raise AssertionError(
            f"{name}{list(map(int, place))} is {result[place]}, not {np.asarray(expected)[place]}"
        )
