"""Compiled loops: `cpu/NAME.py` in Numba, and its twin `cuda/NAME.cu`."""
