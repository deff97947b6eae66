"""Train on scikit-learn's handwritten digits, and time the kernel beside naive NumPy."""

import timeit

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastsoftmax as fs

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

print("Fitting. The first run compiles the kernels, and later runs load them from a cache.")
model = fs.fit(X, y)
print(f"held-out accuracy: {model.score(X_test, y_test):.3f}")
print(f"objective: {model.history[-1]:.9f}, after {model.n_iter} iterations")


def seconds(loss_grad):
    return min(timeit.repeat(lambda: loss_grad(X, y, model.coef, model.intercept), number=50))


fused, naive = seconds(fs.loss_grad), seconds(fs.reference.loss_grad)
print(f"loss_grad speed-up over naive NumPy: {naive / fused:.1f}x")
