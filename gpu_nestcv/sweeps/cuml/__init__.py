"""cuML as a source of estimators."""
