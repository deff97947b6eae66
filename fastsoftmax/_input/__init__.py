"""Reading what callers pass: the checks, frames, labels, and samples in any storage."""
