"""Inference for unpenalised fits: summaries, covariances and marginal effects."""
