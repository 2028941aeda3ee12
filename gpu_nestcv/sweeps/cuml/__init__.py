"""cuML as a source of estimators. Nothing here imports it before a fit needs it."""

from gpu_nestcv.sweeps.cuml.library import (
    cuml_version,
    import_cuml,
    is_cuml_installed,
    require_cuml,
)
from gpu_nestcv.sweeps.cuml.sweep import AsAsked, AsGiven, WhereFaithful

CUML_AS_ASKED = AsAsked()
CUML_AS_GIVEN = AsGiven()
CUML_WHERE_FAITHFUL = WhereFaithful()

__all__ = [
    "CUML_AS_ASKED",
    "CUML_AS_GIVEN",
    "CUML_WHERE_FAITHFUL",
    "cuml_version",
    "import_cuml",
    "is_cuml_installed",
    "require_cuml",
]
