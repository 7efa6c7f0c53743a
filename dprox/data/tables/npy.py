"""A matrix in a .npy file, as a table whose columns are named 0, 1, ..."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.tables.base import Cells, Numbers, Table, batch_rows
from dprox.errors import InputError


def _map(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


class NpyTable(Table):
    """`vectors` are other .npy files with a value per row; each is a column named by its path."""

    def __init__(self, path: Path, vectors: Sequence[str] = ()) -> None:
        matrix = _map(path)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(f"{path} is no matrix of numbers: {matrix.dtype}, {matrix.shape}.")
        self.rows, self.width = matrix.shape
        self.vectors = [Path(name) for name in vectors]
        for vector in self.vectors:
            if (shape := _map(vector).shape) not in [(self.rows,), (self.rows, 1)]:
                raise InputError(f"{path} has {self.rows} rows, but {vector} has shape {shape}.")
        names = [*map(str, range(self.width)), *vectors]
        super().__init__(path, {name: position for position, name in enumerate(names)})

    def scan(self, numbers: Sequence[Numbers], texts: Sequence[int]) -> Iterator[Cells]:
        size = batch_rows(self.width)
        groups = [np.array(group.columns, dtype=int) for group in numbers]
        for start in range(0, self.rows, size):
            rows = slice(start, start + size)
            yield Cells(
                [self._numbers(rows, columns) for columns in groups],
                [pa.array(self._column(rows, column).astype(str)) for column in texts],
            )

    def cell(self, row: int, column: int) -> str:
        return str(self._column(slice(row, row + 1), column)[0])

    def _numbers(self, rows: slice, columns: Array) -> Array:
        """Each batch maps the file anew: pages count as memory until they are unmapped."""
        inside = columns[columns < self.width]
        matrix = _map(self.path)[rows].take(inside, axis=1)
        if len(inside) == len(columns):
            return np.asarray(matrix, np.promote_types(matrix.dtype, np.float32))
        values = np.empty((len(matrix), len(columns)))
        values[:, columns < self.width] = matrix
        for index in np.flatnonzero(columns >= self.width):
            vector = self._column(rows, columns[index])
            values[:, index] = vector if vector.dtype.kind in "biuf" else np.inf
        return values

    def _column(self, rows: slice, column: int) -> Array:
        if column < self.width:
            return np.array(_map(self.path)[rows, column])
        return np.array(_map(self.vectors[column - self.width])[rows]).ravel()
