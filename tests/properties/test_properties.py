"""Any combination of options, storage, dtype, layout and threads gives NumPy's answer in float64.

The cases run in a process of their own, on guard pages. After a failure or a crash, the last line
that it printed has the case's seed and choices.
"""

import pytest

from ..helpers import python

N_CASES = 1000


@pytest.mark.parametrize("name", ["linear_layer", "array_functions"])
def test_random_calls_agree_with_numpy(name):
    assert python("-m", __package__, name, 0, N_CASES).endswith(f"{N_CASES} cases passed\n")


@pytest.mark.parametrize(("at_end", "index"), [(True, 4), (False, -1)])
def test_the_guard_pages_catch_an_overrun(at_end, index):
    code = f"""if True:
        import ctypes, numpy as np
        from {__package__}.guard_pages import guard_pages
        with guard_pages({at_end}):
            scratch = np.zeros(4)
        print(scratch, flush=True)
        ctypes.c_double.from_address(scratch.ctypes.data + 8 * {index}).value
    """
    with pytest.raises(AssertionError, match=r"\[0. 0. 0. 0.\]\n\s*Fatal Python error: (Seg|Bus)"):
        python("-X", "faulthandler", "-c", code)
