"""Preprocessing steps that run as array code on either backend."""

from typing import Any

from sklearn import get_config
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from gpu_nestcv.steps import scaling
from gpu_nestcv.steps.base import ArrayStep
from gpu_nestcv.sweeps.base import invalid_parameters, unsupported

# Each exact class, its array form, and the parameters which that form handles.
_ARRAY_FORMS: dict[type, tuple[ArrayStep, set[str]]] = {
    StandardScaler: (scaling.standard, {"copy", "with_mean", "with_std"}),
    MinMaxScaler: (scaling.min_max, {"copy", "feature_range", "clip"}),
    MaxAbsScaler: (scaling.max_abs, {"copy", "clip"}),
}


def array_form(step: Any) -> ArrayStep | None:
    if type(step) not in _ARRAY_FORMS:
        return None
    form, handled = _ARRAY_FORMS[type(step)]
    # After `set_output` the next step may pick columns by name, which arrays have lost.
    output = getattr(step, "_sklearn_output_config", {})
    names_columns = output.get("transform", get_config()["transform_output"]) != "default"
    if names_columns or unsupported(step, _ARRAY_FORMS, handled) or invalid_parameters(step):
        return None
    return form


def output_columns(step: Any, columns: int) -> int:
    """A guess for planning. The worker checks memory again on the real width."""
    for name in ("k", "n_components", "n_features_to_select"):
        if type(count := getattr(step, name, None)) is int:
            return min(count, columns)
    return columns
