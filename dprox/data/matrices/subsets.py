"""Some of a source's rows and columns, read in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import digest, even_bounds, spans
from dprox.data.matrices.tiling import in_layout, unwrap, wrap
from dprox.data.source import Lines, Source
from dprox.tiles.base import Tile
from dprox.tiles.operands import Columns
from dprox.tiles.packed import PackedTile
from dprox.tiles.repacking import repacked

_SEEK_BYTES = 1 << 16  # reading through a gap of this size takes about as long as a call to skip it


def subset(source: Source, rows: Array | None = None, columns: Array | None = None) -> Source:
    """A view of these rows and columns: at least one of each, all distinct. None keeps all."""
    if rows is None and columns is None:
        return source
    return source.own_subset(rows, columns) or SubsetSource(source, rows, columns)


class SubsetSource(Source):
    def __init__(self, whole: Source, rows: Array | None, columns: Array | None) -> None:
        self.whole, self._rows, self._columns = whole, rows, columns
        self.dtype, self.transposed = whole.dtype, whole.transposed
        self.resident, self.remote = whole.resident, whole.remote
        self.reoriented, self.quick_to_read = whole.reoriented, whole.quick_to_read
        self.sparse, self.growth, self.read_bytes = whole.sparse, whole.growth, whole.read_bytes
        height, width = whole.shape
        self.shape = _count(rows, height), _count(columns, width)
        self.nbytes = max(whole.nbytes * self.shape[0] // height * self.shape[1] // width, 1)
        self._lines, places = (columns, rows) if whole.transposed else (rows, columns)
        self._places = None if places is None else Columns(places, whole.shape[not self.transposed])
        if places is not None and self.sparse:
            # Level codes become sparse entries, and those may all lie in the places that stay.
            lines, entries = self.shape[self.transposed], int(whole.nbytes * whole.growth)
            full = self.shape[0] * self.shape[1] * (self.dtype.itemsize + 4) + 4 * lines
            self.nbytes = max(min(entries * lines // int(whole.bounds[-1]), full), 1)
            self.growth = 1.0
        self.granule = min(whole.granule, self.shape[self.transposed])
        self._ordered = self._lines is None or bool((np.diff(self._lines) > 0).all())
        if self._lines is None:
            self.bounds = whole.bounds
        elif self._ordered:
            self.bounds = np.unique(np.searchsorted(self._lines, whole.bounds))
        else:
            self.bounds = even_bounds(len(self._lines), self.nbytes)

    @property
    def tile_type(self) -> type[Tile]:
        kind = self.whole.tile_type
        return kind if self._places is None or kind is PackedTile else super().tile_type

    def own_subset(self, rows: Array | None, columns: Array | None) -> Source:
        return subset(self.whole, within(self._rows, rows), within(self._columns, columns))

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        return map(unwrap, self._tiles(start, stop, size))

    def take(self, lines: Array) -> Lines:
        return unwrap(self._take(lines))

    def _tiles(self, start: int, stop: int, size: int) -> Iterator[Tile]:
        if self._lines is None:
            return map(self._narrowed, self.whole.tiles(start, stop, size))
        if self._reads_through(lines := self._lines[start:stop]):
            return self._filtered(lines, size)
        # Lines that are stored together are taken together, so that each chunk is decoded once.
        batches = spans(start, stop, max(size, self.granule))
        return (tile for batch in batches for tile in self._take(np.arange(*batch)).split(size))

    def _take(self, lines: Array) -> Tile:
        wanted = lines if self._lines is None else self._lines[lines]
        if self._ordered:
            return self._narrowed(self.whole.take(wanted))
        stored, order = np.unique(wanted, return_inverse=True)
        return self._narrowed(self.whole.take(stored)).take(order)

    def for_budget(self, memory: int) -> Source:
        whole = self.whole.for_budget(memory)
        return self if whole is self.whole else subset(whole, self._rows, self._columns)

    def prefetch(self, start: int, stop: int) -> None:
        if self._lines is None:
            self.whole.prefetch(start, stop)
        elif self._reads_through(lines := self._lines[start:stop]):
            self.whole.prefetch(int(lines[0]), int(lines[-1]) + 1)

    def describe(self) -> dict[str, Any]:
        return {**self.whole.describe(), "subset_of": "{} x {}".format(*self.whole.shape)}

    def fingerprint(self) -> str:
        return digest(self.whole.fingerprint(), self._rows, "by", self._columns)

    def _reads_through(self, lines: Array) -> bool:
        """Whether the gaps between these lines are too short to be worth skipping."""
        if not (self._ordered and len(lines)) or self.whole.resident:
            return False
        gaps = np.diff(lines) - 1
        gap = gaps.sum() / max(np.count_nonzero(gaps), 1)
        line_bytes = self.whole.nbytes / self.whole.bounds[-1]
        return bool(gap < self.whole.granule or gap * line_bytes < _SEEK_BYTES)

    def _filtered(self, lines: Array, size: int) -> Iterator[Tile]:
        done = int(lines[0])
        for tile in map(wrap, self.whole.tiles(done, int(lines[-1]) + 1, size)):
            first, done = done, done + tile.shape[0]
            wanted = lines[slice(*np.searchsorted(lines, [first, done]))] - first
            if len(wanted):
                yield self._narrowed(tile if len(wanted) == tile.shape[0] else tile.take(wanted))

    def _narrowed(self, lines: Any) -> Tile:
        tile = wrap(lines)
        if self._places is None:
            return tile
        if isinstance(tile, PackedTile):
            return repacked(tile, self._places)
        return in_layout(tile.columns(self._places), self)


def within(outer: Array | None, inner: Array | None) -> Array | None:
    """The positions that `inner` picks from those that `outer` has picked. None picks all."""
    if outer is None or inner is None:
        return inner if outer is None else outer
    return outer[inner]


def _count(chosen: Array | None, everything: int) -> int:
    return everything if chosen is None else len(chosen)
