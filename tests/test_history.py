"""The history's and the comparison's own logic. Nothing here measures a time."""

import subprocess

import pytest

from asv_bench import compare, costs, history
from asv_bench.benchmarks.speedups import HEADLINE, WORKLOADS


def test_a_start_of_a_name_picks_only_those_workloads():
    names = history.matching(WORKLOADS, ["softmax 8,192"])
    assert names == ["softmax 8,192 x 128 f32", "softmax 8,192 x 128 f64"]
    assert set(HEADLINE) <= set(WORKLOADS) <= set(costs.CASES)


def test_a_missing_figure_leaves_the_others_in_the_table_and_the_picture(tmp_path):
    figures = {"a" * 40: {"old": 2.0}, "b" * 40: {"old": 3.0, "new": 4.0}}
    lines = [line.split() for line in history.table(figures, ["old", "new"]).splitlines()[2:]]
    assert lines == [["old", "2.0x", "3.0x"], ["new", "-", "4.0x"]]
    old, new, _ = history.draw(figures, ["old", "new"], tmp_path / "history.png").axes[0].lines
    assert [*old.get_ydata(), new.get_ydata()[1]] == [2, 3, 4]


@pytest.mark.parametrize(
    ("found", "status"),
    [({("a", "time"): [1.6, 1.0, 1.1]}, 0), ({("a", "time"): [1.3, 1.0, 1.4]}, 1), ({}, 1)],
)
def test_the_median_pass_decides(found, status):
    assert compare.verdict(found, {}, 1.25) == status


def test_a_lost_name_fails_the_comparison_and_a_new_one_is_left_out(tmp_path, monkeypatch, capsys):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    (tmp_path / "fastsoftmax").mkdir()
    (tmp_path / "asv_bench").mkdir()
    subprocess.run([*git, "init", "-q"], cwd=tmp_path, check=True)
    for source in "def softmax(x, axis, out=None): return x", "":
        (tmp_path / "fastsoftmax" / "__init__.py").write_text(source)
        for command in ["add", "--all"], ["commit", "-qm", "A package", "--no-gpg-sign"]:
            subprocess.run([*git, *command], cwd=tmp_path, check=True)
    for module in history, compare:
        monkeypatch.setattr(module, "HERE", tmp_path / "asv_bench")
    monkeypatch.setattr(compare, "TREES", tmp_path / "trees")
    assert compare.compare("HEAD~1", "HEAD", 1.25, ["softmax 16 f32"]) == 1
    assert "softmax 16 f32 no longer runs" in capsys.readouterr().out
    compare.compare("HEAD", "HEAD~1", 1.25, ["softmax 16 f32"])
    assert "left out, as the base cannot run it" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("ratios", "is_in_doubt"),
    [
        ([1.05], False),
        ([1.4, 1.4, 1.4], True),
        ([1.4, 1.3, 1.5, 1.4], False),
        ([1.2, 1.15, 1.2, 1.2], False),
        ([1.17, 2.28, 1.29, 1.6, 1.02], True),
    ],
)
def test_a_case_is_measured_again_until_its_passes_agree(ratios, is_in_doubt):
    assert compare.is_in_doubt(ratios, 1.25) == is_in_doubt
