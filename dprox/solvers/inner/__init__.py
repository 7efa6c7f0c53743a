"""Solving on a working set."""
