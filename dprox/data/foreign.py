"""Recognising other libraries' objects, and taking their values, without importing them."""

from typing import Any

import numpy as np

from dprox.errors import InputError


def library(value: object) -> str:
    """The package that defines the value's type, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((name for name in packages if name in ("dask", "zarr", "pandas", "polars")), "")


def as_numpy(values: Any, name: str) -> Any:
    if np.ma.is_masked(values):
        place = np.argwhere(values.mask)[0].tolist()
        raise InputError(f"{name} has a masked value at {place}: fill it or drop its row")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
