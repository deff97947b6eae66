"""What callers pass: the checks, the dtype rules, and where results are written."""
