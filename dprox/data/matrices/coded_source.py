"""Tables of numbers and level codes as sources."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import (
    aligned_spans,
    checked_shape,
    covering_spans,
    digest,
    even_bounds,
    spans,
    tile_dtype,
)
from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.tiling import wrap
from dprox.data.source import Source
from dprox.errors import InputError
from dprox.tiles.base import Tile
from dprox.tiles.coded import CodedTile


class CodedRows(Source):
    """Rows that are read as coded tiles."""

    def __init__(self, rows: int, first: CodedMatrix, granule: int = 1) -> None:
        """`first` shows the columns and their types, and needs no rows."""
        self.shape = checked_shape((rows, first.shape[1]))
        self.dtype, self.granule = tile_dtype(first.dtype), granule
        self._sizes, self._n_numeric = first.sizes, first.numbers.shape[1]
        each = self._n_numeric * self.dtype.itemsize + len(first.sizes) * first.codes.itemsize
        self.sparse, self.nbytes, self.growth = True, rows * each, wrap(first[:0]).growth
        self.bounds = even_bounds(rows, self.nbytes, granule)

    @property
    def tile_type(self) -> type[Tile]:
        return CodedTile

    @abstractmethod
    def read(self, start: int, stop: int) -> CodedMatrix:
        """These rows, with codes that have been checked."""

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Tile | Array]:
        for first, last in aligned_spans(start, stop, self._slab(size)):
            slab = self.read(first, last)
            for top, bottom in spans(0, last - first, size):
                yield wrap(slab[top:bottom])

    def take(self, lines: Array) -> Tile | Array:
        picked = [
            self.read(first, last)[lines[slice(*np.searchsorted(lines, (first, last)))] - first]
            for first, last in covering_spans(lines, self.granule, self._slab(len(lines)))
        ]
        return wrap(join_rows(picked or [self.read(0, 0)]))

    def describe(self) -> dict[str, Any]:
        return {"layout": "numbers and level codes", "categorical_columns": len(self._sizes)}

    def _slab(self, asked: int) -> int:
        return self.granule * max(asked // self.granule, 1)


class CodedSource(CodedRows):
    """A coded matrix in memory."""

    resident = True

    def __init__(self, matrix: CodedMatrix) -> None:
        super().__init__(matrix.shape[0], matrix)
        check_codes(matrix, "X")
        self._matrix = matrix

    @classmethod
    def joined(cls, batches: Iterable[CodedMatrix]) -> "CodedSource":
        return cls(join_rows(list(batches)))

    def read(self, start: int, stop: int) -> CodedMatrix:
        return self._matrix[start:stop]

    def take(self, lines: Array) -> Tile | Array:
        return wrap(self._matrix[lines])

    def describe(self) -> dict[str, Any]:
        return {"format": "table", "stored_dtype": str(self._matrix.dtype), **super().describe()}

    def fingerprint(self) -> str:
        return digest(self.shape, self._sizes, self._matrix.numbers, self._matrix.codes)


def join_rows(batches: Sequence[CodedMatrix]) -> CodedMatrix:
    if len(batches) == 1:
        return batches[0]
    numbers = np.concatenate([batch.numbers for batch in batches])
    return CodedMatrix(numbers, np.concatenate([b.codes for b in batches]), batches[0].sizes)


def check_codes(matrix: CodedMatrix, name: str) -> None:
    """The kernels trust every code, so a stray one would corrupt memory."""
    codes, sizes = matrix.codes, np.array(matrix.sizes, np.int64)
    fitting = codes.shape == (len(matrix.numbers), len(sizes)) and codes.dtype.kind == "u"
    if not fitting or sizes.min(initial=1) < 1:
        raise InputError(f"{name} is damaged: its codes do not match its categorical columns")
    if len(stray := np.flatnonzero(column_maxima(codes) > sizes)):
        raise InputError(
            f"{name} is damaged: categorical column {stray[0]} has a code above {sizes[stray[0]]}"
        )


def column_maxima(codes: Array) -> Array:
    """NumPy is ten times as quick on long rows, so many rows are laid end to end."""
    whole, width = len(codes) - len(codes) % 64, codes.shape[1]
    long = codes[:whole].reshape(whole // 64, 64 * width).max(axis=0, initial=0)
    return np.asarray(np.vstack([long.reshape(64, width), codes[whole:]]).max(axis=0))
