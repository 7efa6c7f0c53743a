"""AnnData in an HDF5 file, read in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.anndata import cells_dataset, gene_names, matrix_node, split_member
from dprox.data.cells.annotations import Column, Obs, column_names, read_column
from dprox.data.layout import checked_shape, digest
from dprox.data.matrices.slabs import SlabSource
from dprox.data.matrices.sparse_by_rows import sparse_by_rows_if_tall
from dprox.data.matrices.stored_sparse import StoredSparseSource, is_sparse_group, member_nodes
from dprox.data.source import Dataset, Source
from dprox.data.text import as_text
from dprox.errors import InputError
from dprox.extras import import_extra


def split_h5ad(location: str) -> tuple[str, str] | None:
    """The file and the matrix in it, if this is `cells.h5ad` or, say, `cells.h5ad/raw/X`."""
    path, member = split_member(location) or (location, "X")
    return (path, member) if path.lower().endswith(".h5ad") and not os.path.isdir(path) else None


def open_h5ad(path: str, member: str, target: str | None) -> Dataset:
    if "://" in path:
        raise InputError(f"{path} must be a local file. AnnData in Zarr can be read from a URL")
    file = _File(path)
    with file.opened() as root:
        if "obs" not in root or "var" not in root:
            raise InputError(f"{path} is an HDF5 file, but not AnnData: it lacks obs or var")
        obs = Obs(path, column_names(root["obs"]), partial(_obs_column, file))
        matrix = _open_matrix(file, matrix_node(root, member, path))
        return cells_dataset(matrix, gene_names(root, member, _load), obs, target)


class _File:
    """Is opened for each read, so that it pickles, and leaves no lock on the file."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.version: tuple[int, int] | None = None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        h5py = import_extra("h5py")
        try:
            status = os.stat(self.path)
            self.version = self.version or (status.st_size, status.st_mtime_ns)
            if self.version != (status.st_size, status.st_mtime_ns):
                raise InputError(f"{self.path} has changed since it was opened")
            with h5py.File(self.path, "r") as root:
                yield root
        except (OSError, KeyError) as error:
            raise InputError(f"cannot read {self.path} as AnnData in HDF5: {error}") from error


class _Array:
    def __init__(self, file: _File, node: Any) -> None:
        self._file, self._name = file, node.name
        self.shape, self.dtype, self.chunks = node.shape, node.dtype, node.chunks
        self.compression, self.stored_bytes = node.compression, node.id.get_storage_size()
        # Any part of a chunk can be read alone, unless the chunk has to be decoded.
        filtered = node.id.get_create_plist().get_nfilters() > 0
        self.granule = int(self.chunks[0]) if filtered else 1

    def __getitem__(self, lines: slice) -> Array:
        with self._file.opened() as root:
            return np.asarray(root[self._name][lines])

    def describe(self) -> dict[str, Any]:
        return {
            "format": "AnnData in HDF5",
            "location": self._file.path,
            "stored_dtype": str(self.dtype),
            "compressors": [self.compression] if self.compression else [],
            "stored_bytes": self.stored_bytes,
        }

    def fingerprint(self) -> str:
        return digest(self._name, self.shape, self.dtype.name, self._file.version)


class _DenseH5ad(SlabSource):
    def __init__(self, array: _Array) -> None:
        checked_shape(array.shape)
        super().__init__(array.shape, array.dtype, False, array.granule)
        self._array = array

    def read(self, start: int, stop: int) -> Array:
        return self._array[start:stop]

    def describe(self) -> dict[str, Any]:
        return self._array.describe()

    def fingerprint(self) -> str:
        return self._array.fingerprint()


class _SparseH5ad(StoredSparseSource):
    def describe(self) -> dict[str, Any]:
        stored = {"stored_bytes": sum(member.stored_bytes for member in self._members)}
        return {**self._data.describe(), **stored, **super().describe()}

    @staticmethod
    def _granule_of(member: _Array) -> int:
        return member.granule


def _open_matrix(file: _File, node: Any) -> Source:
    name = file.path + node.name
    if is_sparse_group(node):
        members = [_Array(file, member) for member in member_nodes(node, name)]
        return sparse_by_rows_if_tall(_SparseH5ad(node.attrs, members, name, False))
    if not hasattr(node, "dtype"):
        raise InputError(f"{name} is neither an array nor a CSR or CSC matrix")
    return _DenseH5ad(_Array(file, node))


def _load(node: Any) -> Array:
    values = np.asarray(node[()])
    return np.array(as_text(values, node.name), str) if values.dtype.kind in "OS" else values


def _obs_column(file: _File, name: str | None) -> Column:
    with file.opened() as root:
        return read_column(root["obs"], _load, name)
