"""Memory maps, read through their file: touched pages of a map count as the process's memory."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.files.by_rows import files_by_rows_if_tall
from dprox.data.files.raw import RawSource
from dprox.data.layout import SMALL_BYTES, checked_shape, digest
from dprox.data.matrices.dense import ArraySource
from dprox.data.source import Source
from dprox.errors import InputError

_MAPS = Path("/proc/self/maps")


class FileSource(RawSource):
    """A matrix that lies in one file from `offset` on: by rows, or by columns if `transposed`."""

    def __init__(
        self,
        path: str,
        offset: int,
        shape: tuple[int, int],
        stored: np.dtype[Any],
        transposed: bool = False,
    ) -> None:
        super().__init__(shape, stored, shape[::-1] if transposed else shape, transposed)
        self._path, self.offset = path, offset

    def path(self, along: int, across: int) -> str:
        return self._path

    def check(self, path: str, status: os.stat_result) -> None:
        if status.st_size < self.offset + self.chunk[0] * self._stride:
            raise InputError(f"{path} is truncated: it has only {status.st_size} bytes")

    def describe(self) -> dict[str, Any]:
        return {
            "format": "array file",
            "location": self._path,
            "stored_dtype": str(self.stored),
            "stored_bytes": os.path.getsize(self._path),
        }

    def fingerprint(self) -> str:
        status = os.stat(self._path)
        place = (self._path, self.offset, self.transposed)
        return digest(self.shape, self.stored.str, place, status.st_size, status.st_mtime_ns)


def open_array(array: Array) -> Source:
    """A source on the array's file if that is sure to hold the same values, else on the array."""
    contiguous = array.flags.c_contiguous or array.flags.f_contiguous
    if contiguous and array.nbytes >= SMALL_BYTES and (place := _place_in_file(array)):
        shape, by_columns = checked_shape(array.shape), not array.flags.c_contiguous
        return files_by_rows_if_tall(FileSource(*place, shape, array.dtype, by_columns))
    return ArraySource(array)


def _place_in_file(array: Array) -> tuple[str, int] | None:
    """The file and position that the array shares its memory with.

    Linux is asked, because a `numpy.memmap` knows neither the offset of a slice nor that its file
    has been replaced.
    """
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    if not isinstance(owner, mmap.mmap) or not _MAPS.exists():
        return None
    address = array.ctypes.data
    for line in os.fsdecode(_MAPS.read_bytes()).splitlines():
        addresses, permissions, offset, _, _, *name = line.split(maxsplit=5)
        low, high = (int(end, 16) for end in addresses.split("-"))
        if low <= address < high and permissions.endswith("s") and name and os.path.isfile(name[0]):
            return name[0], int(offset, 16) + address - low
    return None
