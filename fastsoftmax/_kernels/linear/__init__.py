"""The linear layer: one loop nest, and the steps and formulas that it is given."""
