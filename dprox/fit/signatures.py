"""Tells settings apart, so that one fit does not overwrite the checkpoint of another.

The answer never depends on this: a resumed fit proves its solutions again.
"""

from functools import cached_property
from typing import Any

import numpy as np

from dprox.data.layout import digest

_DEEPEST = 8  # objects may refer to each other in a circle


def signature(part: Any, depth: int = 0) -> Any:
    """A JSON value made of the part's class name and the data in its attributes."""
    if part is None or isinstance(part, bool | int | float | str):
        return part
    if isinstance(part, np.generic):
        return signature(part.item())
    if hasattr(part, "__name__") or depth > _DEEPEST:
        return getattr(part, "__name__", "")
    if hasattr(part, "__array__"):
        values = np.asarray(part)
        return digest(values.shape, values.astype(str) if values.dtype.kind in "OT" else values)
    if isinstance(part, list | tuple):
        return [signature(member, depth + 1) for member in part]
    members = {
        name: signature(value, depth + 1)
        for name, value in getattr(part, "__dict__", {}).items()
        if not isinstance(getattr(type(part), name, None), cached_property)  # these come with use
    }
    return [type(part).__name__, members]
