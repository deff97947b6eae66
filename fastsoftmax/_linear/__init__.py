"""The linear layer: its plan, the sums over samples, `loss_grad`, `Objective` and prediction."""
