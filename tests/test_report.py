"""The command that measures the peers can write every table, and leaves the others alone."""

import shutil

from asv_bench import peers
from asv_bench.peers import report

from .helpers import ROOT


def test_each_section_rewrites_only_its_own_figures(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    paths = {"DOCS": "docs", "README": "README.md", "RECORD": "record.json"}
    for name, path in paths.items():
        monkeypatch.setattr(report, name, tmp_path / path)

    def measure(only, machine, speedup):
        sections = {
            name: (page, lambda n=name: report.Section(f"[{n}: {speedup}]", [(n, "peer", speedup)]))
            for name, (page, _) in peers.SECTIONS.items()
        }
        monkeypatch.setattr(peers, "SECTIONS", sections)
        monkeypatch.setattr(report, "cpu", lambda: machine)
        peers.measure(only)

    measure(None, "an old machine", 2.5)
    measure(["choosing"], "a new machine", 7.5)
    readme = (tmp_path / "README.md").read_text("utf-8")
    assert "a new machine (choosing)" in readme
    for name, (page, _) in peers.SECTIONS.items():
        speedup, text = (
            7.5 if name == "choosing" else 2.5,
            (tmp_path / "docs" / page).read_text("utf-8"),
        )
        assert text.count(f"[{name}: ") == text.count(f"[{name}: {speedup}]") == 1
        assert f"| {name} | {speedup}x peer | {speedup}x peer |" in readme
