"""Tall sparse matrices that are stored by columns (CSC), read by rows.

A fit by columns holds vectors as long as the data is tall, and a fit by rows holds none.
"""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.layout import SMALL_BYTES, aligned_spans, even_bounds, is_wide
from dprox.data.matrices.sparse import CompressedSource, SparseSource, has_duplicates
from dprox.data.scratch import Parked, ScratchFile, has_room
from dprox.data.source import Source
from dprox.errors import DproxError
from dprox.tiles.sparse import SparseTile, csr_tile, line_range

_BAND_ENTRIES = 1 << 16  # that are sorted into rows at once, which is quickest within the cache
_SORTING_BYTES = 48  # for each of them
_MOST_COLUMNS = _BAND_ENTRIES // 8  # a band then has several entries for each column it visits


def sparse_by_rows_if_tall(source: CompressedSource) -> Source:
    """The same matrix, read by rows if it is stored by columns and those are few and long."""
    rows, columns = source.shape
    small = source.nbytes + 8 * rows < SMALL_BYTES
    # By rows, a logistic fit took 0.8 times as long at 200,000 x 1,000 and 1.4 at 100,000 x 8,000.
    few = columns <= min(_MOST_COLUMNS, 16 * isqrt(rows))
    if not source.transposed or small or is_wide(source.shape) or not few:
        return source
    if isinstance(source, SparseSource) and source.lines.has_sorted_indices:
        return _Bisected(source)
    return _ThroughScratch(source) if has_room(2 * source.nbytes) else source


class _Entries(NamedTuple):
    rows: Array
    columns: Array
    values: Array


class _Bands(Source):
    """Reads a band of `granule` rows at a time, and sorts its entries into rows."""

    sparse = True
    reoriented = True

    def __init__(self, stored: CompressedSource, band_entries: int) -> None:
        self._stored = stored
        self.shape, self.dtype, self.resident = stored.shape, stored.dtype, stored.resident
        rows, columns = self.shape
        self.nbytes = stored.nbytes + 4 * (rows - columns)
        # A row counts as an entry, so that a band of nearly empty rows is not too long either.
        self.granule = min(max(band_entries * rows // (stored.n_entries + rows), 1), rows)
        self.bounds = even_bounds(rows, self.nbytes, self.granule)
        # Every thread has room for a band of the smallest size.
        self.read_bytes = stored.read_bytes + _SORTING_BYTES * (band_entries - _BAND_ENTRIES)

    @abstractmethod
    def _entries(self, band: int) -> _Entries:
        """This band's entries, column after column, with rows numbered from the band's first."""

    def tiles(self, start: int, stop: int, size: int) -> Iterator[csr_array]:
        for first, last in aligned_spans(start, stop, max(size // self.granule, 1) * self.granule):
            parts = [self._rows(*span) for span in aligned_spans(first, last, self.granule)]
            yield from (tile.as_matrix() for tile in SparseTile.stack(parts).split(size))

    def take(self, lines: Array) -> csr_array:
        if not len(lines):
            return csr_array((0, self.shape[1]), dtype=self.dtype)
        groups = np.split(lines, np.flatnonzero(np.diff(lines // self.granule)) + 1)
        parts = [self._rows(near[0], near[-1] + 1).take(near - near[0]) for near in groups]
        return SparseTile.stack(parts).as_matrix()

    def describe(self) -> dict[str, Any]:
        return self._stored.describe()

    def fingerprint(self) -> str:
        return self._stored.fingerprint()

    def _rows(self, start: int, stop: int) -> SparseTile:
        """These rows, which lie in one band."""
        band, first = divmod(int(start), self.granule)
        rows, columns, values = self._entries(band)
        order, indptr = _counting_sort(rows, self.granule)
        matrix = csr_tile(values.take(order), columns.take(order), indptr, self.shape[1])
        if has_duplicates(matrix):
            matrix.sum_duplicates()
        matrix.data = matrix.data.astype(self.dtype, copy=False)
        return SparseTile(line_range(matrix, first, first + stop - start))


class _Bisected(_Bands):
    """In memory and with sorted indices, a band is one slice of each column."""

    def __init__(self, stored: SparseSource) -> None:
        super().__init__(stored, _BAND_ENTRIES)
        self._columns = stored.lines

    def _entries(self, band: int) -> _Entries:
        stored, start = self._columns, band * self.granule
        rows, columns, places = _slices(stored.indices, stored.indptr, start, start + self.granule)
        return _Entries(rows, columns, stored.data.take(places))


class _ThroughScratch(_Bands):
    """Each process that reads the matrix first copies it to scratch, in runs sorted by band."""

    def __init__(self, stored: CompressedSource) -> None:
        # Bands and runs grow as a square root, so that they share a thousand entries or more.
        self._run_entries = max(_BAND_ENTRIES, 32 * isqrt(stored.n_entries))
        super().__init__(stored, self._run_entries)
        self._runs: list[tuple[Parked, Array]] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored,)

    def _entries(self, band: int) -> _Entries:
        with self._lock:
            if self._runs is None:
                self._runs = list(self._write_runs())
        parts = [
            run.load()[ends[band] : ends[band + 1]].copy()
            for run, ends in self._runs
            if ends[band] < ends[band + 1]
        ]
        if not parts:
            return _Entries(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, self.dtype))
        fields = (np.concatenate([part[name] for part in parts]) for name in _Entries._fields)
        return _Entries(*fields)

    def _write_runs(self) -> Iterator[tuple[Parked, Array]]:
        """Each run of entries, and where its bands end."""
        n_bands = -(-self.shape[0] // self.granule)
        try:
            file = ScratchFile()
            for columns, rows, values in self._stored.entries(self._run_entries):
                bands, rows = np.divmod(rows.astype(np.int64), self.granule)
                order, ends = _counting_sort(bands.astype(np.int32), n_bands)
                run = np.empty(
                    len(order), [("rows", "i4"), ("columns", "i4"), ("values", values.dtype)]
                )
                for name, field in zip(_Entries._fields, (rows, columns, values), strict=True):
                    run[name] = field.take(order)
                yield file.park(run), ends
        except OSError as error:
            raise DproxError(
                f"X is stored by columns, and turning it into rows in scratch failed: {error}. "
                "Free some disk, or store X as CSR"
            ) from error


@njit(cache=True, nogil=True)
def _counting_sort(keys: Array, n_keys: int) -> tuple[Array, Array]:
    """The stable order of keys below `n_keys`, and where each key starts in it."""
    starts = np.zeros(n_keys + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(keys), np.intp)
    for place, key in enumerate(keys):
        order[starts[key + 1]] = place
        starts[key + 1] += 1
    return order, starts[:-1]


@njit(cache=True, nogil=True)
def _slices(indices: Array, indptr: Array, start: int, stop: int) -> tuple[Array, Array, Array]:
    """The row less `start`, the column and the place of each entry in the rows `start:stop`."""
    firsts, count = np.empty(len(indptr) - 1, np.intp), 0
    lasts = np.empty_like(firsts)
    for column in range(len(firsts)):
        first, end = indptr[column], indptr[column + 1]
        last = firsts[column] = first + np.searchsorted(indices[first:end], start)
        while last < end and indices[last] < stop:
            last += 1
        lasts[column] = last
        count += last - firsts[column]
    rows, columns = np.empty(count, np.int32), np.empty(count, np.int32)
    places, count = np.empty(count, np.intp), 0
    for column in range(len(firsts)):
        for place in range(firsts[column], lasts[column]):
            rows[count], columns[count], places[count] = indices[place] - start, column, place
            count += 1
    return rows, columns, places
