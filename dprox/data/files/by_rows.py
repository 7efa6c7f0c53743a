"""Tall dense matrices in files that hold one column after another, read by rows."""

from typing import Any

from dprox.arrays import Array
from dprox.data.files.raw import RawSource
from dprox.data.layout import SMALL_BYTES, is_wide
from dprox.data.matrices.slabs import SlabSource
from dprox.data.source import Source

# With more columns than this, the reads are short. A fit by rows took 1.1 times as long as one by
# columns at 100,000 x 400, and 6 times at 40,000 x 1,000.
_MANY_COLUMNS = 512
_PAGE_BYTES = 4096  # the disk gives no less of a column at once


def files_by_rows_if_tall(source: RawSource) -> Source:
    """The same matrix, read by rows if it is stored by columns and those are long."""
    tall = source.transposed and not is_wide(source.shape) and source.nbytes >= SMALL_BYTES
    return _ColumnFiles(source) if tall else source


class _ColumnFiles(SlabSource):
    """A slab of rows takes one read from each column."""

    reoriented = True

    def __init__(self, stored: RawSource) -> None:
        super().__init__(stored.shape, stored.stored, False, _PAGE_BYTES // stored.stored.itemsize)
        self._stored = stored
        self.read_bytes = 0

    def read(self, start: int, stop: int) -> Array:
        return self._stored.read_across(start, stop).T

    def for_budget(self, memory: int) -> Source:
        rows, columns = self.shape
        holds_many = 8 * rows * _MANY_COLUMNS <= memory // 4
        return self._stored if columns > _MANY_COLUMNS and holds_many else self

    def describe(self) -> dict[str, Any]:
        return self._stored.describe()

    def fingerprint(self) -> str:
        return self._stored.fingerprint()

    def _slab(self, asked: int) -> int:
        """Long reads are quicker, and twice a tile is what the budget has room for."""
        return 2 * max(asked, 1)
