"""The CF conventions, by which xarray stores scaled values and marks missing ones."""

import base64
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError


@dataclass(frozen=True, eq=False)
class MaskAndScale:
    """A value is `stored * scale + offset`, or NaN if the stored one is among the `missing`."""

    name: str
    scale: float
    offset: float
    missing: Array  # in the stored type
    signed: np.dtype[Any]  # the stored type, with the sign that `_Unsigned` gives it
    zero_is_doubtful: bool

    @property
    def scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.scales:
            return np.dtype(np.float64)
        return np.result_type(self.signed, np.float32) if len(self.missing) else self.signed

    def decode(self, stored: Array) -> Array:
        if self.zero_is_doubtful and not stored.all():
            raise InputError(
                f"{self.name} holds 0, which is also its fill value: xarray reads that as missing, "
                "and Zarr as zero. If they are zeros, write the array with a fill value of None"
            )
        values = stored.astype(self.signed, copy=False).astype(self.dtype)
        if self.scales:
            values *= self.scale
            values += self.offset
        for value in self.missing:
            values[stored == value] = np.nan
        return values


def mask_and_scale_of(array: Any, name: str) -> MaskAndScale | None:
    """None if the array's values are as they are stored."""
    if array.dtype.kind not in "iuf":
        return None
    attributes, stored = array.attrs, array.dtype.newbyteorder("=")
    try:
        scale = float(np.asarray(attributes.get("scale_factor", 1)).item())
        offset = float(np.asarray(attributes.get("add_offset", 0)).item())
        missing = _declared_missing(attributes, stored)
    except (TypeError, ValueError, struct.error) as error:
        raise InputError(
            f"{name} has a scale_factor, add_offset, _FillValue or missing_value that is not a "
            f"number: {error}"
        ) from error
    doubtful = False
    # In version 2 xarray keeps its mark as Zarr's fill value, which other writers leave at zero.
    fill = array.metadata.fill_value
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2 and fill is not None:
        doubtful = fill == 0 and (scale, offset) == (1, 0) and not missing
        missing += [] if doubtful else [fill]
    kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
    signed = np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind != "f" else stored
    rule = MaskAndScale(
        name, scale, offset, _as_stored(missing, stored, signed), signed, bool(doubtful)
    )
    return rule if rule.scales or len(rule.missing) or doubtful or signed != stored else None


def _declared_missing(attributes: Any, stored: np.dtype[Any]) -> list[Any]:
    missing = np.ravel(attributes.get("missing_value", [])).tolist()
    fill = attributes.get("_FillValue")
    if isinstance(fill, str) and fill.endswith("="):  # how xarray writes a float in version 3
        (fill,) = struct.unpack("<d", base64.standard_b64decode(fill))
    is_time = "calendar" in attributes or str(attributes.get("dtype")).startswith("timedelta")
    not_a_time = np.iinfo(np.int64).min if is_time and stored == np.int64 else None
    given = (value for value in (*missing, fill, not_a_time) if value is not None)
    return [value if isinstance(value, int) else float(value) for value in given]


def _as_stored(missing: list[Any], stored: np.dtype[Any], signed: np.dtype[Any]) -> Array:
    """Without those that no stored value can equal."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([value for value in missing if value == value], stored)
    ranges = [np.iinfo(stored), np.iinfo(signed)]
    held = [value for value in missing if any(each.min <= value <= each.max for each in ranges)]
    return np.array(
        [np.array(int(value)).astype(stored) for value in held if value % 1 == 0], stored
    )
