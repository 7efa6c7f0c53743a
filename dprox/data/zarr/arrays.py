"""Zarr arrays as sources."""

import os
from typing import Any

import numpy as np
import zarr

from dprox.arrays import Array
from dprox.data.files.by_rows import files_by_rows_if_tall
from dprox.data.files.raw import RawSource
from dprox.data.layout import BLOCK_BYTES, checked_shape, is_wide
from dprox.data.matrices.slabs import SlabSource
from dprox.data.matrices.sparse_by_rows import sparse_by_rows_if_tall
from dprox.data.matrices.stored_sparse import is_sparse_group
from dprox.data.source import Source
from dprox.data.zarr.chunks import LocalChunks
from dprox.data.zarr.coded import CodedZarrSource, is_coded_group
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.sparse import SparseZarrSource
from dprox.data.zarr.stored import StoredArray
from dprox.errors import InputError

_LONG_LINE_BYTES = 2 << 10  # a file with shorter lines is too slow to read a tile at a time


def open_zarr_matrix(node: Any, complete: bool = False) -> Source:
    """An array, or a sparse or coded group. If it is `complete`, an absent chunk is damage."""
    if isinstance(node, zarr.Array):
        return open_zarr(node, complete)
    if is_sparse_group(node):
        return sparse_by_rows_if_tall(SparseZarrSource(node, complete))
    if is_coded_group(node):
        return CodedZarrSource(node, complete)
    raise InputError(
        f"{node_name(node)} is a Zarr group, but not a dprox, AnnData or VCF store. "
        f"Name one of its arrays: {sorted(node.keys())}"
    )


def open_zarr(array: Any, complete: bool = False) -> Source:
    shape = checked_shape(array.shape)
    stored = StoredArray(array, complete)
    files = stored.local
    if files is not None and files.codec is None and stored.mask_and_scale is None:
        axis = 0 if files.order == "F" else 1
        line = stored.chunks[axis]
        if line >= shape[axis] or line * files.dtype.itemsize >= _LONG_LINE_BYTES:
            return files_by_rows_if_tall(ChunkFileSource(stored, files))
    return ZarrSource(stored)


class ChunkFileSource(RawSource):
    """A local array of uncompressed chunks, of which any part can be read."""

    def __init__(self, array: StoredArray, files: LocalChunks) -> None:
        transposed = files.order == "F"
        chunk = array.chunks[::-1] if transposed else array.chunks
        super().__init__(array.shape, files.dtype, chunk, transposed)
        self._array, self._files = array, files

    def path(self, along: int, across: int) -> str:
        return self._files.path((across, along) if self.transposed else (along, across))

    def check(self, path: str, status: os.stat_result) -> None:
        self._files.check_size(path, status)

    def absent(self, path: str) -> Any:
        return self._files.absent(path)

    def describe(self) -> dict[str, Any]:
        return {**self._array.describe(), "read": "directly"}

    def fingerprint(self) -> str:
        return self._array.fingerprint()


class ZarrSource(SlabSource):
    """Any array, decoded a slab at a time: the chunks that hold a run of whole lines."""

    def __init__(self, array: StoredArray) -> None:
        transposed = _reads_better_by_columns(array)
        super().__init__(array.shape, array.dtype, transposed, array.chunks[transposed])
        self._array, self.resident, self.remote = array, array.resident, array.remote

    def read(self, start: int, stop: int) -> Array:
        return self._array[:, start:stop].T if self.transposed else self._array[start:stop]

    def prefetch(self, start: int, stop: int) -> None:
        lines = slice(start, stop)
        self._array.prefetch((slice(None), lines) if self.transposed else (lines,))

    def describe(self) -> dict[str, Any]:
        return {**self._array.describe(), "read": "a chunk at a time"}

    def fingerprint(self) -> str:
        return self._array.fingerprint()


def _reads_better_by_columns(array: StoredArray) -> bool:
    """Rows are preferred, unless a slab of them is unwieldy and a slab of columns is smaller."""
    (rows, columns), (height, width) = array.shape, np.minimum(array.chunks, array.shape).tolist()
    by_rows, by_columns = height * columns, width * rows
    large = by_rows * array.dtype.itemsize > 2 * BLOCK_BYTES
    return by_columns < by_rows and (large or (height == rows and is_wide(array.shape)))
