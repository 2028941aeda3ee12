"""Numba kernels. Helpers stay in the file of their caller, or the cache misses their edits."""
