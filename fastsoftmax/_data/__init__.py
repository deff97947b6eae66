"""Samples as users hold them, behind one interface for arrays, CSR matrices and Dask."""
