"""Dask arrays and frames: their graphs joined, computed once, or cut into blocks."""
