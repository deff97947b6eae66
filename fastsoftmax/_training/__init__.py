"""`fit`, paths, cross-validation, and the `Model` with its file."""
