"""The plots show the model's own numbers, on the axes that they are given."""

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
