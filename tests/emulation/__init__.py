"""Runs the CUDA code on the CPU: a strict stand-in for CuPy, and the real kernels built by g++.

It checks logic, barriers, bounds and launch arguments. It says nothing about speed, missing atomics
or the GPU's memory model, because threads take turns and blocks run one after another.

Where CuPy would be silently wrong, the stand-in raises. A test reads and sets the state of the
pretend card as `backend.xp.card`.
"""
