"""Random forests, grown by our own kernels on ranked columns."""

from gpu_nestcv.sweeps.forest.sweep import ForestSweep

__all__ = ["ForestSweep"]
