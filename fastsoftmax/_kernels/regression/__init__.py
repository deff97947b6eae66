"""The fused loops over samples: logits, residuals and gradient in one pass."""
