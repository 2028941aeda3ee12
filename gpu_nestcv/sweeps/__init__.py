"""One sweep for each model family. A new family is one module, and one line here."""

from gpu_nestcv.sweeps.base import Sweep
from gpu_nestcv.sweeps.baseline import BaselineSweep
from gpu_nestcv.sweeps.generic import GenericSweep

SWEEPS: tuple[Sweep, ...] = (BaselineSweep(),)
GENERIC = GenericSweep()
