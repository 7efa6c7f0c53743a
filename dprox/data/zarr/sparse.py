"""Sparse matrices in Zarr, in AnnData's layout: a group of `data`, `indices` and `indptr`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dprox.arrays import Array
from dprox.data.layout import digest, spans
from dprox.data.sparse import CompressedSource, check_indices, entry_lines, has_duplicates
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.stored import StoredArray, describe_together
from dprox.errors import InputError
from dprox.tiles.sparse import csr_tile

_MEMBERS = ("data", "indices", "indptr")
_BATCH = 1 << 16  # entries that are worth a request of their own


def is_sparse_group(node: Any) -> bool:
    return node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


class SparseZarrSource(CompressedSource):
    """If the group is `complete`, dprox wrote it: no chunk is absent and no entry repeats."""

    def __init__(self, group: Any, complete: bool) -> None:
        for name in _MEMBERS:
            if name not in group:
                raise InputError(f"{node_name(group)} is damaged: it has no `{name}`")
        self._members = [StoredArray(group[name], complete) for name in _MEMBERS]
        self._data, self._indices, self._indptr = self._members
        transposed = group.attrs["encoding-type"] == "csc_matrix"
        super().__init__(tuple(group.attrs["shape"]), self._data.dtype, self._indptr[:], transposed)
        self._name, self._complete = node_name(group), complete
        self.resident, self.remote = self._data.resident, self._data.remote
        steps = [_step(member) for member in (self._data, self._indices)]
        self.granule = max(1, max(steps) * int(self.bounds[-1]) // max(1, self.n_entries, *steps))
        self.read_bytes = 4 * min(max(steps), self.n_entries) * self._entry_bytes

    def tiles(self, start: int, stop: int, size: int) -> Iterator[csr_array]:
        indptr = self._indptr[start : stop + 1]
        windows = self._windows(int(indptr[-1]))
        for first, last in spans(0, stop - start, size):
            yield self._read(windows, indptr[first : last + 1])

    def take(self, lines: Array) -> csr_array:
        if not len(lines):
            return csr_array((0, self._width), dtype=self.dtype)
        indptr, lines = self._indptr[int(lines[0]) : int(lines[-1]) + 2], lines - lines[0]
        windows = self._windows(int(indptr[-1]))
        batches = np.flatnonzero(np.diff(indptr[lines].astype(np.int64) // _BATCH)) + 1
        pieces = []
        for head, tail in pairwise([0, *batches, len(lines)]):
            near = lines[head:tail]
            pieces.append(self._read(windows, indptr[near[0] : near[-1] + 2])[near - near[0]])
        taken = vstack(pieces, format="csr")
        return csr_tile(taken.data, taken.indices, taken.indptr, self._width)

    def entries(self, size: int) -> Iterator[tuple[Array, Array, Array]]:
        indptr, windows = self._indptr[:], self._windows(self.n_entries)
        for start, stop in spans(0, self.n_entries, size):
            data, indices = (window.read(start, stop) for window in windows)
            run = csr_tile(data, indices, np.array([0, stop - start]), self._width)
            check_indices(run, self._name)
            yield entry_lines(indptr, start, stop), run.indices, run.data

    def prefetch(self, start: int, stop: int) -> None:
        if self._indptr.local is not None:
            ends = (int(self._indptr[line : line + 1][0]) for line in (start, stop))
            entries = (slice(*ends),)
            self._data.prefetch(entries)
            self._indices.prefetch(entries)

    def describe(self) -> dict[str, Any]:
        return {**describe_together(self._members, self._name), **super().describe()}

    def fingerprint(self) -> str:
        marks = [member.fingerprint() for member in self._members]
        return digest(self.shape, self.transposed, marks)

    def _windows(self, end: int) -> list["_Window"]:
        return [_Window(self._data, end), _Window(self._indices, end)]

    def _read(self, windows: list["_Window"], indptr: Array) -> csr_array:
        data, indices = (window.read(int(indptr[0]), int(indptr[-1])) for window in windows)
        tile = csr_tile(data, indices, indptr - indptr[0], self._width)
        check_indices(tile, self._name)
        if not self._complete and has_duplicates(tile):
            tile.sum_duplicates()
        return csr_tile(np.asarray(tile.data, self.dtype), tile.indices, tile.indptr, self._width)


class _Window:
    """Reads forwards, decoding each chunk once although lines do not end where chunks do."""

    def __init__(self, array: StoredArray, end: int) -> None:
        self._array, self._end, self._step = array, end, _step(array)
        self._start, self._values = 0, np.empty(0, array.dtype.newbyteorder("="))

    def read(self, start: int, stop: int) -> Array:
        held = self._values[start - self._start :]
        if len(held) < stop - start:
            ahead = min(self._end, stop + -stop % self._step)
            fresh = self._array[start + len(held) : ahead]
            held = np.concatenate([held, fresh]) if len(held) else fresh
        self._start, self._values = start, held
        return np.asarray(held[: stop - start], held.dtype.newbyteorder("="))


def _step(array: StoredArray) -> int:
    """Reads end at multiples of this."""
    if array.local is not None and array.local.codec is None:
        return 1
    return int(array.chunks[0] * max(1, _BATCH // array.chunks[0]))
