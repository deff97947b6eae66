"""Softmax regression: the objective, the fit, the model and its inference."""
