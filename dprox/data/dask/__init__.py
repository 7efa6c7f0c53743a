"""Dask arrays, and their graphs cut into blocks."""
