"""Zarr arrays and groups: dense, sparse and AnnData."""
