"""Kernel support vector machines: scikit-learn's SVC and SVR."""

from gpu_nestcv.sweeps.svm.sweep import SvmSweep

__all__ = ["SvmSweep"]
