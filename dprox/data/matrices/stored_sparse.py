"""Sparse matrices on disk, in AnnData's layout: a group of `data`, `indices` and `indptr`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dprox.arrays import Array
from dprox.data.layout import digest, spans
from dprox.data.matrices.sparse import CompressedSource, check_indices, entry_lines, has_duplicates
from dprox.data.remote.urls import concurrently
from dprox.errors import InputError
from dprox.tiles.sparse import csr_tile

_MEMBERS = ("data", "indices", "indptr")
_BATCH = 1 << 16  # entries that are worth a request of their own


def is_sparse_group(node: Any) -> bool:
    return node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


def member_nodes(group: Any, name: str) -> list[Any]:
    for member in _MEMBERS:
        if member not in group:
            raise InputError(f"{name} is damaged: it has no `{member}`")
    return [group[member] for member in _MEMBERS]


class StoredSparseSource(CompressedSource):
    """`members` are arrays that any process can slice. If it is `complete`, no entry repeats."""

    def __init__(self, attrs: Any, members: list[Any], name: str, complete: bool) -> None:
        self._members = members
        self._data, self._indices, self._indptr = members
        transposed = attrs["encoding-type"] == "csc_matrix"
        super().__init__(tuple(attrs["shape"]), self._data.dtype, self._indptr[:], transposed)
        self._name, self._complete = name, complete
        steps = [self._step(member) for member in (self._data, self._indices)]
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
            data, indices = self._entries(windows, start, stop)
            run = csr_tile(data, indices, np.array([0, stop - start]), self._width)
            check_indices(run, self._name)
            yield entry_lines(indptr, start, stop), run.indices, run.data

    def fingerprint(self) -> str:
        digests = [member.fingerprint() for member in self._members]
        return digest(self.shape, self.transposed, digests)

    @staticmethod
    @abstractmethod
    def _granule_of(member: Any) -> int:
        """The entries that are decoded together; 1 if any run of them can be read directly."""

    def _step(self, member: Any) -> int:
        """Reads end at multiples of this."""
        granule = self._granule_of(member)
        return 1 if granule == 1 else granule * max(1, _BATCH // granule)

    def _windows(self, end: int) -> list["_Window"]:
        return [_Window(member, end, self._step(member)) for member in (self._data, self._indices)]

    def _entries(self, windows: list["_Window"], start: int, stop: int) -> Iterable[Array]:
        waits = self.remote and not all(window.holds(stop) for window in windows)
        return (concurrently if waits else map)(lambda window: window.read(start, stop), windows)

    def _read(self, windows: list["_Window"], indptr: Array) -> csr_array:
        data, indices = self._entries(windows, int(indptr[0]), int(indptr[-1]))
        tile = csr_tile(data, indices, indptr - indptr[0], self._width)
        check_indices(tile, self._name)
        if not self._complete and has_duplicates(tile):
            tile.sum_duplicates()
        return csr_tile(np.asarray(tile.data, self.dtype), tile.indices, tile.indptr, self._width)


class _Window:
    """Reads forwards, decoding each chunk once although lines do not end where chunks do."""

    def __init__(self, array: Any, end: int, step: int) -> None:
        self._array, self._end, self._step = array, end, step
        self._start, self._values = 0, np.empty(0, array.dtype.newbyteorder("="))

    def holds(self, stop: int) -> bool:
        return stop <= self._start + len(self._values)

    def read(self, start: int, stop: int) -> Array:
        held = self._values[start - self._start :]
        if len(held) < stop - start:
            ahead = min(self._end, stop + -stop % self._step)
            fresh = self._array[start + len(held) : ahead]
            held = np.concatenate([held, fresh]) if len(held) else fresh
        self._start, self._values = start, held
        return np.asarray(held[: stop - start], held.dtype.newbyteorder("="))
