"""Signals, thread counts, floating-point flags and limits that belong to the host process."""

import os
import sys

import pytest

from fastsoftmax._input.memory import _group_limits

from ..helpers import run_code


def test_ctrl_c_inside_llvmlites_callback_is_raised_afterwards():
    run_code("import fastsoftmax as fs; fs.softmax([0.0, 1.0])")
    run_code(
        """
        import signal, sys, pytest, fastsoftmax as fs

        def press_ctrl_c(frame, event, _):
            if event == "call" and frame.f_code.co_name == "_raw_object_cache_getbuffer":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setprofile(press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            fs.softmax([0.0, 1.0])
        assert fs.softmax([0.0, 0.0]).tolist() == [0.5, 0.5]
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        """
    )


def test_ctrl_c_at_any_instruction_of_a_launch_leaves_the_pool_free():
    code = """
        import itertools, sys, numpy as np, fastsoftmax as fs
        from fastsoftmax._runtime import threads

        def trace(frame, event, _):
            frame.f_trace_opcodes = True
            if event == "opcode" and next(steps) == moment:
                raise KeyboardInterrupt
            return trace if frame.f_code is threads.Threaded.__call__.__code__ else None

        x, launch, launched = np.zeros((400, 400)), threads._launch, []
        threads._launch = lambda *args: launched.append(launch(*args)) or launched[-1]
        for moment in range(100):
            steps = itertools.count()
            sys.settrace(trace)
            try:
                fs.softmax(x, 1)
            except KeyboardInterrupt:
                pass
            sys.settrace(None)
        assert 0 < len(launched) < 100 and all(launched)
    """
    run_code(code, NUMBA_NUM_THREADS="2")


@pytest.mark.parametrize("count", ["1", "3"])
def test_pytorch_imported_later_has_the_threads_that_it_would_have_had(count):
    pytest.importorskip("torch")
    before = "import numpy as np, fastsoftmax as fs; fs.softmax(np.zeros((400, 400)), 1);"
    code = "import torch; print(torch.get_num_threads())"
    variables = {"OMP_NUM_THREADS": count, "NUMBA_NUM_THREADS": "2", "NUMBA_THREADING_LAYER": "omp"}
    assert run_code(before + code, **variables) == run_code(code, **variables)


@pytest.mark.skipif(
    sys.platform != "linux" or os.cpu_count() == 1, reason="needs Linux and 2 cores"
)
@pytest.mark.parametrize("limit", ["OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"])
def test_a_limit_bounds_the_default_count_of_threads_and_no_other(limit, monkeypatch):
    """joblib treats the second as it does a container's quota."""
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    code = "from fastsoftmax._runtime.threads import count_shares; print(count_shares(1e9, 99))"
    assert run_code(code, **{limit: "1"}) == "1\n"
    assert run_code(code, **{limit: "1"}, NUMBA_NUM_THREADS="2") == "2\n"
    eight = "os.sched_getaffinity = lambda _: range(8)"  # which is where Numba's default comes from
    code = f"import os; {eight}; import numba; numba.set_num_threads(3); {code}"
    assert run_code(code, **{limit: "1"}) == "3\n"


def test_finite_rows_raise_no_flag_in_a_gufunc():
    run_code(
        """
        import numba, numpy as np, fastsoftmax as fs

        signatures = [f"({t}[:, :], boolean[:], {t}[:, :])" for t in ("float32", "float64")]

        @numba.guvectorize(signatures, "(m,n),(n)->(m,n)")
        def everything(x, where, out):
            for rows in x, x.T:
                out[0, 0] = fs.logsumexp(rows[0]) + fs.logsumexp(rows, 1)[0] + fs.logsumexp(rows)
                fs.softmax(rows[0]), fs.log_softmax(rows[0]), fs.cross_entropy_grad(rows[0], 0)
                fs.softmax(rows, 1), fs.log_softmax(rows, 1)
                fs.cross_entropy_grad(rows, np.zeros(len(rows), np.intp))
            fs.logsumexp(x, 1, b=where), fs.logsumexp(x, 0, offset=x[:1])
            fs.log_softmax_backward(fs.log_softmax(x, 1), x, 1)
            fs.softmax(x, 1, where=where, temperature=2.0, out=out)

        rng = np.random.default_rng(0)
        np.seterr(all="raise")
        for dtype in "f4", "f8":
            for shape in [(m, n) for m in (1, 3, 17, 70) for n in (1, 2, 3, 5, 17, 70, 1500)]:
                everything(rng.normal(size=shape).astype(dtype), np.arange(shape[1]) != 1)
        """
    )


def test_a_bad_temperature_in_prange_spoils_only_its_own_row():
    run_code(
        """
        import numba, numpy as np, fastsoftmax as fs

        @numba.njit
        def helper(row, temperature, out):
            fs.softmax(row, temperature=temperature, out=out)

        @numba.njit(parallel=True)
        def rows(x, temperatures, out):
            for i in numba.prange(len(x)):
                helper(x[i], temperatures[i], out[i])

        temperatures, out = np.array([0, 1, -1, 1, np.nan, 1, np.inf, 1]), np.zeros((8, 4))
        rows(np.ones((8, 4)), temperatures, out)
        assert np.isnan(out[::2]).all() and (out[1::2] == 0.25).all()
        """
    )


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/a/b", "memory/a/memory.limit_in_bytes"),
    ],
)
def test_a_memory_limit_on_an_inner_control_group_is_seen(tmp_path, line, name):
    files = {"proc/self/cgroup": f"1:cpu:/\n{line}\n", f"sys/fs/cgroup/{name}": "4000000\n"}
    for path, text in (files | {"sys/fs/cgroup/memory.max": "max\n"}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert list(_group_limits(tmp_path)) == [4_000_000]


def test_windows_has_a_finite_limit_on_memory():
    code = """
        import sys, psutil
        from fastsoftmax._input.memory import memory_limit
        sys.platform, sys.modules["resource"] = "win32", None
        assert 0 < memory_limit() <= psutil.virtual_memory().total
    """
    run_code(code)


def test_numpys_default_integer_may_be_32_bits_as_on_windows():
    """No kernel may meet one: it would be compiled anew, or would cut an address short."""
    run_code(
        """
        import sys, types, numpy as np, fastsoftmax as fs
        from fastsoftmax import _precompile
        from fastsoftmax._linear import plan
        from fastsoftmax._runtime.cache import UNITS

        def narrowing(function):
            def call(*args, **options):
                result = function(*args, **options)
                given = [*args, *options.values()]
                is_spelled = any(
                    a is np.intp or a is np.int64 or getattr(a, "dtype", None) == np.int64
                    for a in given
                )
                return result if is_spelled or result.dtype != np.int64 else result.astype("i4")
            return call

        def signatures():
            for calls in _precompile._array_functions, _precompile._losses, _precompile._fits:
                calls(np.float64)
            return {name: len(unit.signatures) for name, unit in UNITS.items()}

        before, windows = signatures(), types.ModuleType("numpy")
        vars(windows).update(vars(np))
        for name in "array", "arange", "cumsum", "full":
            setattr(windows, name, narrowing(getattr(np, name)))
        for name, module in list(sys.modules.items()):
            if name.startswith("fastsoftmax.") and vars(module).get("np") is np:
                module.np = windows
        plan._plans.clear()
        assert signatures() == before
        """
    )


def test_a_handler_of_ctrl_c_that_c_installed_stays():
    """Polars installs one to stop its queries. This one is the standard library's."""
    code = """
        import faulthandler, os, signal, sys, numpy as np, pytest
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGINT, sys.stdout, chain=True)
        import fastsoftmax as fs
        fs.softmax(np.zeros((400, 400)), 1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    """
    assert "most recent call first" in run_code(code)


def test_a_thread_that_passes_for_the_main_one_can_make_the_first_call():
    """On Python 3.11, the main thread is whichever first imported `threading`."""
    code = """
        import _thread, sys
        def first_call():
            try:
                sys.modules.pop("threading", None)
                import fastsoftmax as fs
                print(fs.softmax([0.0, 0.0]))
            finally:
                done.release()
        done = _thread.allocate_lock()
        done.acquire()
        _thread.start_new_thread(first_call, ())
        done.acquire()
    """
    assert run_code(code) == "[0.5 0.5]\n"


def test_an_error_reaches_every_serial_caller_whether_or_not_it_has_the_gil():
    run_code(
        """
        import numba, numpy as np, pytest, fastsoftmax as fs
        from concurrent.futures import ThreadPoolExecutor

        draw = numba.njit(lambda x, rng: fs.sample(x, rng=rng), nogil=True)
        arguments = np.array([0, np.nan]), np.random.default_rng(0)
        for call in lambda: draw(*arguments), ThreadPoolExecutor().submit(draw, *arguments).result:
            with pytest.raises(ValueError, match="no probabilities"):
                call()

        @numba.guvectorize(["(f8[:], f8, f8[:])"], "(n),()->(n)")
        def heated(x, temperature, out):
            fs.softmax(x, temperature=temperature, out=out)

        for n_rows in 2, 5000:  # NumPy releases the GIL for the second
            with pytest.raises(ValueError, match="temperature must be positive"):
                heated(np.ones((n_rows, 3)), np.arange(n_rows))
        """
    )


def test_a_threaded_call_sets_only_the_variables_that_the_docs_name(monkeypatch):
    names = ["KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK"]
    for name in *names, "NUMBA_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    code = f"""
        import os, numpy as np, fastsoftmax as fs
        before = set(os.environ.items())
        fs.softmax(np.zeros((400, 400)), 1)
        assert {{name for name, _ in set(os.environ.items()) ^ before}} <= set({names})
    """
    run_code(code)
