"""A matrix in a .npy file, as a table whose columns are named 0, 1, ..."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.remote.files import File
from dprox.data.tables.readers.base import CellBatch, NumberColumns, Table, batch_rows
from dprox.errors import InputError


def _mapper(path: File) -> Callable[[], Array]:
    """Maps the file anew at each call: pages count as memory until they are unmapped."""
    try:
        array = np.lib.format.open_memmap(os.fspath(path), mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    order = "C" if array.flags.c_contiguous else "F"
    return partial(np.memmap, os.fspath(path), array.dtype, "r", array.offset, array.shape, order)


class NpyTable(Table):
    """`vectors` are other .npy files with a value per row; each is a column named by its path."""

    has_text = False

    def __init__(self, path: File, vectors: Sequence[str] = ()) -> None:
        self._matrix, self._vectors = _mapper(path), [_mapper(Path(name)) for name in vectors]
        matrix = self._matrix()
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(f"{path} is no matrix of numbers: {matrix.dtype}, {matrix.shape}.")
        self.rows, self.width = matrix.shape
        for name, vector in zip(vectors, self._vectors, strict=True):
            if (shape := vector().shape) not in [(self.rows,), (self.rows, 1)]:
                raise InputError(f"{path} has {self.rows} rows, but {name} has shape {shape}.")
        names = [*map(str, range(self.width)), *vectors]
        super().__init__(path, {name: position for position, name in enumerate(names)})

    def scan(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        size = batch_rows(self.width)
        groups = [np.array(group.columns, dtype=int) for group in numbers]
        for first in range(start, self.rows, size):
            rows = slice(first, first + size)
            band = np.asarray(self._matrix()[rows])
            yield CellBatch(
                [self._numbers(band, rows, columns) for columns in groups],
                [pa.array(self._column(rows, column).astype(str)) for column in texts],
            )

    def cell(self, row: int, column: int) -> str:
        return str(self._column(slice(row, row + 1), column)[0])

    def _numbers(self, band: Array, rows: slice, columns: Array) -> Array:
        inside = columns[columns < self.width]
        adjacent = len(inside) > 0 and (np.diff(inside) == 1).all()
        matrix = band[:, inside[0] : inside[-1] + 1] if adjacent else band.take(inside, axis=1)
        if len(inside) == len(columns):
            return matrix.astype(np.promote_types(matrix.dtype, np.float32), order="C")
        values = np.empty((len(matrix), len(columns)))
        values[:, columns < self.width] = matrix
        for index in np.flatnonzero(columns >= self.width):
            vector = self._column(rows, columns[index])
            values[:, index] = vector if vector.dtype.kind in "biuf" else np.inf
        return values

    def _column(self, rows: slice, column: int) -> Array:
        if column < self.width:
            return np.array(self._matrix()[rows, column])
        return np.array(self._vectors[column - self.width]()[rows]).ravel()
