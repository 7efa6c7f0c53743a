"""Recognising other libraries' objects, and taking their values, without importing them."""

from typing import Any

import numpy as np

from dprox.errors import InputError

COLLECT_ONCE = "collect it once and take X and y from the result, so that their rows match"


def library(value: object) -> str:
    """The package that defines the value's type, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((name for name in packages if name in ("dask", "zarr", "pandas", "polars")), "")


def is_dask(value: Any) -> bool:
    """True for Dask's arrays, frames and Series, but not for its single values."""
    return library(value) == "dask" and hasattr(type(value), "ndim") and value.ndim > 0


def is_table(value: object) -> bool:
    """True for the data frames of pandas, Polars and Dask."""
    kind = type(value)
    return bool(library(value)) and hasattr(kind, "columns") and not hasattr(kind, "to_frame")


def as_numpy(values: Any, name: str) -> Any:
    if library(values) == "polars" and hasattr(values, "collect"):
        raise InputError(f"{name} is a Polars LazyFrame: {COLLECT_ONCE}")
    if np.ma.is_masked(values):
        place = np.argwhere(values.mask)[0].tolist()
        raise InputError(f"{name} has a masked value at {place}: fill it or drop its row")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
