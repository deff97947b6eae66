"""Compiling, caching and threads: how kernels come to run."""
