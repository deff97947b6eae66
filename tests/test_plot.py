"""The plots show the model's own numbers, on the axes that they are given."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import fastsoftmax as fs

X, Y = load_iris(return_X_y=True, as_frame=True)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_convergence(ax):
    model = fs.fit(X, Y)
    assert fs.plot.convergence(model, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata()[0], [1, model.history[0] / model.history[-1] - 1])


@pytest.mark.parametrize("history", [[0.5], [3, 2, 1, 1], [3, 1, 1 + 1e-15]])
def test_convergence_draws_every_iteration_that_its_title_counts(ax, history):
    model = fs.Model(
        np.zeros((2, 1)), np.zeros(2), np.arange(2), n_iter=len(history), history=np.array(history)
    )
    fs.plot.convergence(model, ax=ax)
    drawn = sorted(x for line in ax.lines for x in line.get_xdata())
    assert drawn == list(range(1, len(history) + 1))
    assert f" {len(history)} iteration" in ax.get_title()
    assert ax.get_xlim()[1] >= len(history)


def test_the_legend_of_a_path_explains_every_colour(ax):
    fs.plot.path(fs.fit_path(X, Y, [0.1, 1]), ax=ax)
    legend = ax.get_legend()
    assert {line.get_color() for line in legend.get_lines()} == {a.get_color() for a in ax.lines}
    assert legend.get_texts()[-1].get_text() == "2 smaller"


def test_validation(ax):
    scores, model = np.array([[3.0, 5, 1], [5, 7, 3]]), SimpleNamespace(C=0.1)
    result = SimpleNamespace(model=model, Cs=[1, np.inf, 0.1], scores=scores, scoring="log_loss")
    assert fs.plot.validation(result, ax=ax) is ax
    lines = {line.get_label(): line for line in ax.lines}
    assert_allclose(lines["mean"].get_xydata(), [[0.1, 2], [1, 4], [10, 6]])
    assert lines["chosen: C=0.1"].get_xdata()[0] == 0.1
    assert {"best: C=0.1", "1se: C=0.1"} <= set(lines)
    assert_allclose(
        [bar[:, 1] for bar in ax.collections[0].get_segments()], [[1, 3], [3, 5], [5, 7]]
    )
    result.scoring, result.scores = "accuracy", np.array([[4.0, 4, 1], [6, 7, 3]])
    assert {"best: C=inf", "1se: C=1"} <= {
        line.get_label() for line in fs.plot.validation(result).lines
    }
    assert (ax.get_xticklabels()[-1].get_text(), ax.get_ylabel()) == ("∞", "held-out log loss")


def test_a_heat_map_labels_the_largest_coefficients(ax, rng):
    coef, names = rng.random((3, 100)), [f"f{j}" for j in range(100)]
    coef[1, 70:] += 1
    model = fs.Model(coef, np.zeros(3), np.arange(3), names, class_names=["$a^$", "b", "c"])
    assert fs.plot.weights(model, ax=ax) is ax
    assert_array_equal(ax.images[0].get_array(), coef[:, 70:].T)
    assert [label.get_text() for label in ax.get_yticklabels()] == names[70:]
    assert [label.get_text() for label in ax.get_xticklabels()][1:] == ["b", "c"]
    assert "30 largest of 100" in ax.get_ylabel()


def test_path(ax):
    models = fs.fit_path(X, Y, [10, 0.1, 1], l1_ratio=1)
    assert fs.plot.path(models, ax=ax) is ax
    assert list(ax.lines[0].get_xdata()) == [0.1, 1, 10]
    assert abs(ax.lines[0].get_ydata()[-1]) == np.abs(models[0].coef).max()
    assert "petal" in ax.lines[0].get_label()


def test_weights(ax):
    model = fs.fit(X, Y)
    assert fs.plot.weights(model, (2, 2), ax=ax) is ax
    assert_array_equal([image.get_array().ravel() for image in ax.images], model.coef)
    with pytest.raises(ValueError, match="4 features"):
        fs.plot.weights(model, (3, 2), ax=ax)
