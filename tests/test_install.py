"""The package works when installed outside the checkout."""

import shutil
import subprocess

import pytest

from .helpers import ROOT, python, run_code

pytestmark = pytest.mark.skipif(
    not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a clone"
)


def a_wheel(folder):
    python("-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def a_git_url(folder):
    subprocess.run(["git", "clone", "-q", ROOT, folder], check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [a_wheel, a_git_url])
def test_an_installed_copy_fits_a_model(source, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path / "source"))
    assert (site / "fastsoftmax" / "py.typed").exists()
    code = """
        import os, fastsoftmax as fs
        assert fs.fit([[0], [1]], ["a", "b"]).predict([[1]]) == ["b"]
        print(os.path.join(fs.get_include(), *os.listdir(fs.get_include())))
    """
    header = run_code(code, cwd=tmp_path, PYTHONPATH=str(site)).strip()
    assert header == str(site / "fastsoftmax" / "include" / "fastsoftmax.h")
