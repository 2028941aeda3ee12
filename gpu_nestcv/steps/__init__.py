"""Preprocessing steps that share work."""
