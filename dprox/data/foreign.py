"""Recognising other libraries' objects, and taking their values, without importing them."""

import re
from typing import Any

import numpy as np

from dprox.errors import InputError

# The steps of a Polars plan after which the rows may come in another order each time.
_REORDERING = re.compile(
    r"^\s*(\w+ JOIN|AGGREGATE|UNIQUE|SORT BY|UNION|PYTHON SCAN|OPAQUE_PYTHON)"
    r"|\.(sample\w*|shuffle|unique|sort\w*|python_udf)\(",
    re.MULTILINE,
)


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


def is_lazy_polars(value: object) -> bool:
    return library(value) == "polars" and hasattr(value, "collect")


def require_fixed_order(frame: Any, name: str) -> None:
    """For a frame whose rows are matched, by position, with values from elsewhere."""
    if is_lazy_polars(frame) and _REORDERING.search(frame.explain(optimized=False)):
        raise InputError(
            f"{name} is a Polars LazyFrame whose rows may come in another order each time: keep y "
            "and the weights in X and name their columns, or collect it once and take all from that"
        )


def collected(values: Any, name: str) -> Any:
    require_fixed_order(values, name)
    return values.collect() if is_lazy_polars(values) else values


def as_numpy(values: Any, name: str) -> Any:
    values = collected(values, name)
    first = values[0] if isinstance(values, list) and values else values
    if name == "X" and isinstance(first, dict) and not hasattr(first, "shape"):
        raise InputError("X holds a dict. Make a data frame of it, as in pandas.DataFrame([row]).")
    if np.ma.is_masked(values):
        place = np.argwhere(values.mask)[0].tolist()
        raise InputError(f"{name} has a masked value at {place}: fill it or drop its row")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
