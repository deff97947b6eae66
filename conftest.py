"""pytest imports every module of the package for its doctests, and PyTorch is optional."""

import importlib.util

collect_ignore = [] if importlib.util.find_spec("torch") else ["fastsoftmax/torch", "tests/torch"]
