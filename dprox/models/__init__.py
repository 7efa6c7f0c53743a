"""Estimators, paths, cross-validation and model files."""
