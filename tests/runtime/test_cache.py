"""The compile cache, in a toy package made of the real `_runtime` and two quick kernels."""

import platform
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..helpers import ROOT, python, run_code

CALLEE = """
from ._runtime.jit import routine

@routine
def triple(x):
    return 3 * x
"""
ENTRY = """
from ._runtime.jit import kernel
from .callee import triple

@kernel
def entry(x):
    return triple(x) + 1

@kernel
def first(pair):
    return pair.a
"""
PROBE = """
{before}
from toy.entry import entry
{between}
print(entry({argument}), "hit" if entry.stats.cache_hits else "miss")
"""
UPGRADE = "import pathlib; p = pathlib.Path('toy/callee.py'); p.write_text(p.read_text().replace('3', '50'))"  # noqa: E501


class Toy:
    def __init__(self, home):
        self.home, self.package = home, home / "toy"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "fastsoftmax/_runtime", self.package / "_runtime", ignore=ignored)
        for name, source in ("__init__", ""), ("callee", CALLEE), ("entry", ENTRY):
            (self.package / f"{name}.py").write_text(source)
        self.variables = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(home / "user")}

    def run(self, code, **variables):
        return run_code(code, cwd=self.home, **self.variables | variables).strip()

    def probe(self, argument=1, before="", between="", **variables):
        return self.run(
            PROBE.format(argument=argument, before=before, between=between), **variables
        )

    def entries(self):
        return set(self.home.rglob("*.kernel"))


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_it_hits_survives_damage_and_follows_a_callee_in_another_file(toy):
    assert [toy.probe(), toy.probe()] == ["4 miss", "4 hit"]
    emptied, halved = old = sorted(toy.entries())
    emptied.write_bytes(b"")
    halved.write_bytes(halved.read_bytes()[: halved.stat().st_size // 2])
    assert [toy.probe(), toy.probe()] == ["4 miss", "4 hit"]
    toy.run(UPGRADE)
    assert toy.probe() == "51 miss"
    assert toy.entries().isdisjoint(old)


def test_an_upgrade_under_a_running_process_does_not_get_the_old_code(toy):
    assert toy.probe(between=UPGRADE) == "4 miss"
    assert toy.probe() == "51 miss"


def test_another_build_of_python_has_its_own_entries(toy):
    toy.probe()
    other_build = "import sys; sys.abiflags = 't'"
    assert toy.probe(between=other_build) == "4 miss"


def test_two_versions_in_zip_files_have_their_own_entries(toy):
    from_zip, answers = "import sys; sys.path.insert(0, 'packed.zip')", []
    for _ in range(2):
        shutil.make_archive(toy.home / "packed", "zip", toy.home, "toy")
        answers += [toy.probe(before=from_zip), toy.probe(before=from_zip)]
        toy.run(UPGRADE)
    assert answers == ["4 miss", "4 hit", "51 miss", "51 hit"]
    assert all(toy.home / "user" in entry.parents for entry in toy.entries())


def test_named_tuples_of_one_name_have_their_own_entries(toy):
    code = """
        import collections, toy.entry
        Pair = collections.namedtuple("Pair", "{}")
        print(toy.entry.first(Pair(a=1, b=2)))
    """
    assert [toy.run(code.format(fields)) for fields in ("a b", "b a")] == ["1", "1"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_an_entry_serves_every_processor_of_its_instruction_set(toy):
    def on(name, features):
        return toy.probe(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)

    assert on("nehalem", "+sse4.1,+sse4.2,-aes") == "4 miss"
    assert on("silvermont", "+sse4.1,+sse4.2,+aes") == "4 hit"
    assert on("core2", "-sse4.1") == "4 miss"


def test_processes_that_start_together(toy):
    with ThreadPoolExecutor(3) as pool:
        assert [out.split()[0] for out in pool.map(toy.probe, [1, 1, 1.0])] == ["4", "4", "4.0"]
    assert [toy.probe(1), toy.probe(1.0)] == ["4 hit", "4.0 hit"]


def test_a_read_only_install(toy):
    # A file where the folder should be stops even root from writing there.
    (toy.package / "__pycache__").touch()
    assert [toy.probe(), toy.probe()] == ["4 miss", "4 hit"]
    assert toy.probe(XDG_CACHE_HOME=str(toy.entries().pop())) == "4 miss"


def test_a_cache_filled_at_install_time_is_read_from_wherever_it_is_moved(toy):
    toy.probe()
    toy.home = shutil.copytree(toy.package, toy.home / "image/toy").parent
    assert toy.probe(NUMBA_CACHE_DIR=str(toy.home / "elsewhere")) == "4 hit"


def test_a_users_cached_function_links_to_kernels_and_notices_an_upgrade(toy):
    script = toy.home / "caller.py"
    source = """
        import numba
        from toy.entry import entry

        @numba.njit
        def helper(x):
            return entry(x)

        @numba.njit(cache=True)
        def caller(x):
            return helper(x)

        print(caller(1), len(caller.stats.cache_hits), len(entry.stats.cache_hits))
    """
    script.write_text(textwrap.dedent(source))
    toy.probe()
    assert [python(script, **toy.variables) for _ in range(2)] == ["4 0 1\n", "4 1 1\n"]
    toy.run(UPGRADE)
    assert python(script, **toy.variables) == "51 0 0\n"


def test_a_users_cached_gufunc_notices_an_upgrade(toy):
    script = toy.home / "caller.py"
    source = """
        import numba
        from toy.entry import entry

        @numba.guvectorize(["(i8[:], i8[:])", "(f8[:], f8[:])"], "(n)->()", cache=True)
        def caller(x, out):
            out[0] = entry(x[0])

        print(caller([1]), caller([1.0]))
    """
    script.write_text(textwrap.dedent(source))
    assert [python(script, **toy.variables) for _ in range(2)] == ["4 4.0\n"] * 2
    toy.run(UPGRADE)
    toy.probe(
        argument=1j, between="entry(True); entry(1.0)"
    )  # so that the symbols have other numbers
    assert [python(script, **toy.variables) for _ in range(2)] == ["51 51.0\n"] * 2


def test_each_long_wait_is_announced_once_and_only_to_someone_who_watches(toy):
    code = """
        import gc, io, numpy, sys
        from toy._runtime import progress
        from toy.entry import entry

        sys.stderr = io.StringIO()
        for argument, patience, pause, is_terminal in [
            (1, 1e3, 1e3, True),
            (1j, 0, 1e3, False),
            (1.0, 0, 1e3, True),
            (True, 0, 1e3, True),
            (numpy.int8(1), 0, 0, True),
        ]:
            progress.PATIENCE, progress.PAUSE = patience, pause
            sys.stderr.isatty = lambda: is_terminal
            entry(argument)
            print(sys.stderr.getvalue().count("is compiling"), end=" ")
        assert gc.isenabled()
    """
    assert toy.run(code) == "0 0 1 1 2"


def test_precompile_shows_a_bar_in_a_terminal_and_nothing_elsewhere(monkeypatch, capsys):
    from fastsoftmax import _precompile

    monkeypatch.setattr(_precompile, "GROUPS", [lambda dtype: None] * 3)
    monkeypatch.setattr(sys, "executable", "")
    _precompile.precompile()
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _precompile.precompile()
    assert "6/6" in capsys.readouterr().err


def test_a_child_forked_while_another_thread_compiles_can_compile(toy):
    code = """
        import os, signal, threading, time
        from numba.core import event
        from toy.entry import entry

        class Dawdle(event.Listener):
            def on_start(self, _):
                if not compiling.is_set():
                    compiling.set()
                    time.sleep(0.3)

            def on_end(self, _):
                pass

        compiling = threading.Event()
        event.register("numba:compile", Dawdle())
        threading.Thread(target=entry, args=[1]).start()
        compiling.wait()
        if os.fork() == 0:
            signal.alarm(120)  # it would otherwise hang
            os._exit(int(entry(1) + entry(1.0)))
        print(os.waitstatus_to_exitcode(os.wait()[1]), entry(2.0))
    """
    (toy.package / "__init__.py").write_text("from ._runtime import threads")
    assert toy.run(code) == "8 7.0"
