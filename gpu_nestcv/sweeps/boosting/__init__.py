"""Boosting: fit the longest run once, and read each shorter run off it."""

from gpu_nestcv.sweeps.boosting.sweep import BoostingSweep

__all__ = ["BoostingSweep"]
