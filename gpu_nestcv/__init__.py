"""Nested cross-validation that shares its work."""
