"""Estimators that keep early stopping and ensembling inside the training rows."""
