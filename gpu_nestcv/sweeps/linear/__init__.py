"""Sweeps for linear models."""

from gpu_nestcv.sweeps.linear.elastic_net import ElasticNetSweep
from gpu_nestcv.sweeps.linear.logistic import LogisticSweep
from gpu_nestcv.sweeps.linear.ridge import RidgeSweep

__all__ = ["ElasticNetSweep", "LogisticSweep", "RidgeSweep"]
