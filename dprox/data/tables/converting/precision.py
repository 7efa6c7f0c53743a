"""The narrowest type that holds values exactly."""

from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError

INT8, FLOAT32, FLOAT64 = np.dtype(np.int8), np.dtype(np.float32), np.dtype(np.float64)


def widen(dtype: np.dtype[Any], values: Array, rounding: bool) -> np.dtype[Any]:
    """The first of int8, float32 and float64, from `dtype` on, that holds these values too."""
    if dtype == INT8 and not _holds(INT8, values):
        dtype = FLOAT32
    if dtype != FLOAT32 or values.dtype == FLOAT32:
        return dtype
    if not rounding:
        return FLOAT32 if _holds(FLOAT32, values) else FLOAT64
    if (largest := np.abs(values).max(initial=0)) > np.finfo(FLOAT32).max:
        raise InputError(f"The data holds {largest:g}, which is too large for float32.")
    return FLOAT32


def _holds(dtype: np.dtype[Any], values: Array) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((values.astype(dtype) == values).all())
