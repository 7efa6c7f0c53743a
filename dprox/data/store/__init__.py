"""The store: a Zarr group with `X`, `y` and perhaps `weights`, by dprox or by any Zarr writer."""

from dprox.data.store.writing import write_store

__all__ = ["write_store"]
