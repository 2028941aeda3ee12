"""CUDA C++ kernels, compiled on first use by `Backend.launch`. They include no header."""
