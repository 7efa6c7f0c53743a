"""What is applied to one tile after another, and so is prepared once: columns and vectors."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dprox.arrays import Array

Prepared = TypeVar("Prepared")


class Operand:
    @cached_property
    def _prepared(self) -> dict[Any, Any]:
        return {}

    def prepared(self, prepare: Callable[..., Prepared], *arguments: Hashable) -> Prepared:
        """`prepare(self, *arguments)`, computed for the first tile and kept for the others."""
        if (key := (prepare, *arguments)) not in self._prepared:
            self._prepared[key] = prepare(self, *arguments)
        prepared: Prepared = self._prepared[key]
        return prepared


class Columns(Operand):
    """Some columns, or with None all, of tiles that are `width` wide."""

    def __init__(self, indices: Array | None, width: int) -> None:
        self.width = width
        self.whole = indices is None or (len(indices) == width and (np.diff(indices) > 0).all())
        self._indices = None if self.whole else np.asarray(indices, np.intp)

    def __len__(self) -> int:
        return self.width if self._indices is None else len(self._indices)

    @cached_property
    def indices(self) -> Array:
        return np.arange(self.width) if self._indices is None else self._indices

    @cached_property
    def ordered(self) -> bool:
        return bool((np.diff(self.indices) > 0).all())

    @cached_property
    def positions(self) -> Array:
        """For each column of the tile, its place among these, or -1."""
        positions = np.full(self.width, -1, dtype=np.int32)
        positions[self.indices] = np.arange(len(self))
        return positions

    @cached_property
    def bits(self) -> Array:
        """The same as one bit for each column, which stays in cache."""
        return np.packbits(self.positions >= 0, bitorder="little")


class Vectors(Operand):
    """Vectors with an entry for each of these columns (by default all), and zeros elsewhere.

    With `single`, a tile may take the sums within a strip of columns in float32.
    """

    def __init__(self, values: Array, columns: Columns | None = None, single: bool = False) -> None:
        self.values = np.ascontiguousarray(values)
        self.columns = Columns(None, values.shape[1]) if columns is None else columns
        self.real = np.float32 if single else np.float64
        self.nonzero = np.flatnonzero(self.values.any(axis=1))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def padded(self) -> Array:
        """The vectors with zeros for all the other columns."""
        if self.columns.whole:
            return self.values
        padded = np.zeros((len(self), self.columns.width))
        padded[:, self.columns.indices] = self.values
        return padded
