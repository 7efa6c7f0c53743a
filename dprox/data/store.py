"""The store: a Zarr group with `X` and `y`."""

from dprox.data.store_writing import write_store

__all__ = ["write_store"]
