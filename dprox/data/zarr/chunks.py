"""Local Zarr chunks with at most one codec, decoded in the thread that asks for them.

The Zarr library sends every read through one event loop and copies each chunk once more.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias

import numcodecs
import numpy as np

from dprox.arrays import Array
from dprox.data.files.raw import missing, read_exactly
from dprox.data.remote.retrying import retry
from dprox.errors import InputError

Region: TypeAlias = tuple[slice, ...]  # with a start and a stop along every axis

_CODECS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}  # their frames describe themselves
_UNWRITTEN = np.frombuffer(os.urandom(16), np.uint8)


@dataclass(frozen=True)
class LocalChunks:
    folder: str
    metadata: Any
    shape: tuple[int, ...]  # of a chunk
    dtype: np.dtype[Any]  # with the byte order of the files
    order: Literal["C", "F"]
    codec: Any
    complete: bool  # whether every chunk was written

    def path(self, place: tuple[int, ...]) -> str:
        return f"{self.folder}/{self.metadata.encode_chunk_key(place)}"

    def absent(self, path: str) -> Any:
        """The value of a chunk that has no file."""
        if self.complete:
            raise missing(path)
        check_visible(self.folder)
        return self.metadata.fill_value or 0

    def check_size(self, path: str, status: os.stat_result) -> None:
        expected = prod(self.shape) * self.dtype.itemsize
        if status.st_size != expected:
            raise damaged(path, f"it has {status.st_size} bytes, not {expected}")

    def read(self, region: Region) -> Array:
        lengths = [max(0, part.stop - part.start) for part in region]
        values = np.empty(lengths, self.dtype.newbyteorder("="), order=self.order)
        for path, within, wanted in self._parts(region):
            retry(path, self._read_part, path, within, values[wanted])
        return values

    def prefetch(self, region: Region) -> None:
        """Give the disk work for the time in which the chunks before these are decoded."""
        if self.codec is None or not hasattr(os, "posix_fadvise"):
            return
        for place in touched(region, self.shape):
            with suppress(OSError), FileIO(self.path(place)) as file:  # the read reports any fault
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def _parts(self, region: Region) -> Iterator[tuple[str, Region, Region]]:
        """Each chunk that the region touches, and their overlap as seen from each of the two."""
        for place in touched(region, self.shape):
            within, wanted = [], []
            for number, size, part in zip(place, self.shape, region, strict=True):
                corner = number * size
                start, stop = max(corner, part.start), min(corner + size, part.stop)
                within.append(slice(start - corner, stop - corner))
                wanted.append(slice(start - part.start, stop - part.start))
            yield self.path(place), tuple(within), tuple(wanted)

    def _read_part(self, path: str, within: Region, out: Array) -> None:
        try:
            file = FileIO(path)
        except FileNotFoundError:
            out[...] = self.absent(path)
            return
        with file:
            if self.order == "F":
                self._read_in_order(file, self.shape[::-1], within[::-1], out.T)
            else:
                self._read_in_order(file, self.shape, within, out)

    def _read_in_order(
        self, file: FileIO, shape: tuple[int, ...], within: Region, out: Array
    ) -> None:
        """Read part of a chunk whose last axis varies fastest, without a copy if possible."""
        rows = within[0] if self.codec is None else slice(0, shape[0])
        needed = (rows.stop - rows.start, *shape[1:])
        direct = out.shape == needed and out.dtype == self.dtype and out.flags.c_contiguous
        values = out if direct else np.empty(needed, self.dtype)
        if self.codec is None:
            self.check_size(str(file.name), os.fstat(file.fileno()))
            read_exactly(file, rows.start * values[:1].nbytes, values)
        else:
            self._decode(file, values.reshape(-1).view(np.uint8))
        if not direct:
            out[...] = values[(slice(None), *within[1:]) if self.codec is None else within]

    def _decode(self, file: FileIO, out: Array) -> None:
        encoded = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
        read_exactly(file, 0, encoded)
        if self.codec.codec_id == "blosc" and int.from_bytes(encoded[12:16], "little") > len(
            encoded
        ):
            raise damaged(str(file.name), "it is shorter than its header says")  # Blosc reads on
        # The codecs do not say how much they wrote, so a mark at the end shows a short chunk.
        end = out[-len(_UNWRITTEN) :]
        end[:] = _UNWRITTEN
        try:
            self.codec.decode(encoded, out)
        except (RuntimeError, ValueError) as error:
            raise damaged(str(file.name), error) from error
        if np.array_equal(end, _UNWRITTEN):
            raise damaged(str(file.name), "it holds too few values")


def local_chunks(array: Any, folder: str, complete: bool) -> LocalChunks | None:
    """A reader for the array in this folder, or None if it needs the Zarr library."""
    names = [codec_name(codec) for codec in array.compressors]
    layout = _layout(array)
    if layout is None or array.shards or array.dtype.kind not in "biuf" or len(names) > 1:
        return None
    tiny = prod(array.chunks) * array.dtype.itemsize < len(_UNWRITTEN)
    if names and (names[0] not in _CODECS or tiny):
        return None
    codec = _CODECS[names[0]]() if names else None
    return LocalChunks(folder, array.metadata, array.chunks, *layout, codec, complete)


def _layout(array: Any) -> tuple[np.dtype[Any], Literal["C", "F"]] | None:
    """The type and order of a decompressed chunk, unless a filter has changed its values."""
    if array.metadata.zarr_format == 2:
        return None if array.filters else (array.dtype, array.metadata.order)
    serializer = array.serializer.to_dict()
    if serializer["name"] != "bytes":
        return None
    big = serializer.get("configuration", {}).get("endian") == "big"
    dtype = array.dtype.newbyteorder(">" if big else "<")
    orders = [getattr(codec, "order", None) for codec in array.filters]
    return (dtype, "C") if not orders else (dtype, "F") if orders == [(1, 0)] else None


def touched(region: Region, chunk: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The places in the grid of the chunks that the region touches."""
    sides = zip(region, chunk, strict=True)
    return product(*(range(part.start // size, -(-part.stop // size)) for part, size in sides))


def codec_name(codec: Any) -> str:
    return getattr(codec, "codec_id", None) or codec.to_dict()["name"]


def check_visible(folder: str) -> None:
    """On a worker that lacks the folder, every chunk would read as the fill value."""
    if not os.path.isdir(folder):
        raise missing(folder)


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is truncated or damaged: {cause}")
