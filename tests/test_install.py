"""The working tree, uncommitted changes included, works when installed outside the checkout."""

import shutil
import subprocess

import pytest

from .helpers import ROOT, python, run_code

PACKAGE = ROOT / "fastsoftmax"


def a_wheel(folder):
    python("-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def a_git_url(folder):
    """Of a new repository that holds what `git add --all` would."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q", folder], check=True)
    for command in ["add", "--all"], ["commit", "-qm", "The working tree", "--no-gpg-sign"]:
        subprocess.run([*git, "--git-dir", folder / ".git", *command], cwd=ROOT, check=True)
    return f"git+{folder.as_uri()}"


def contents(package):
    files = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in files if path.is_file()}


@pytest.mark.parametrize("source", [a_wheel, a_git_url])
def test_an_installed_copy_is_complete_and_fits_a_model(source, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path / "source"))
    installed = site / "fastsoftmax"
    assert contents(installed) == contents(PACKAGE)
    assert not list(installed.rglob("*.kernel"))
    for entry in PACKAGE.glob("__pycache__/*.kernel"):  # to save compiling them once more
        shutil.copy(entry, installed / "__pycache__")
    code = """
        import os, fastsoftmax as fs
        assert fs.fit([[0], [1]], ["a", "b"]).predict([[1]]) == ["b"]
        print(os.path.join(fs.get_include(), *os.listdir(fs.get_include())))
    """
    header = run_code(code, cwd=tmp_path, PYTHONPATH=str(site)).strip()
    assert header == str(installed / "include" / "fastsoftmax.h")
