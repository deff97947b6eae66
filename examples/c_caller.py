"""Compile c_caller.c with the system's compiler, and hand it the kernels' addresses."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import fastsoftmax as fs

# In the order of `struct kernels`.
NAMES = [
    "softmax_f32",
    "log_softmax_f64",
    "logsumexp_f64",
    "cross_entropy_grad_f32",
    "loss_grad_f64",
]
kernels = (ctypes.c_void_p * len(NAMES))(*(fs.cabi.function(name).address for name in NAMES))

with tempfile.TemporaryDirectory() as folder:
    source, library = Path(__file__).with_suffix(".c"), Path(folder, "caller.so")
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", "-pthread", "-I", fs.get_include()]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    # PyDLL keeps the GIL throughout, which shows that the threads never need it.
    print("wrong answers from C:", ctypes.PyDLL(str(library)).run(kernels))
