"""Matrices of numeric columns and indicators, with one small integer for each categorical value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array

CODED_LAYOUT = "dprox-coded"  # the `encoding-type` of such a matrix in a store


def code_dtype(sizes: Sequence[int]) -> np.dtype[Any]:
    """The narrowest type for the codes of categorical columns with so many indicators."""
    return np.min_scalar_type(max(sizes, default=0))


@dataclass(frozen=True)
class CodedMatrix:
    """The columns of `numbers`, and then `sizes[c]` indicators for each column c of `codes`.

    Code k sets the k-th of its column's indicators, counted from 1, and code 0 sets none.
    """

    numbers: Array  # rows x numeric columns, of which there may be none
    codes: Array  # rows x categorical columns, of the type `code_dtype(sizes)`
    sizes: tuple[int, ...]

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.numbers.shape[1] + int(sum(self.sizes))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.numbers.dtype

    @property
    def starts(self) -> Array:
        """The first indicator of each categorical column, and then the number of columns."""
        return np.cumsum([self.numbers.shape[1], *self.sizes])

    def __getitem__(self, rows: slice | Array) -> "CodedMatrix":
        return CodedMatrix(self.numbers[rows], self.codes[rows], self.sizes)

    def __matmul__(self, coef: Array) -> Array:
        """For a vector or a matrix with a row for each column. It compiles nothing."""
        product: Array = self.numbers @ coef[: self.numbers.shape[1]]
        rows, columns = self._ones()
        ends = np.searchsorted(rows, np.arange(len(product) + 1))
        ones = csr_array((np.ones(len(rows)), columns, ends), shape=self.shape)
        return product + np.asarray(ones @ coef)

    def toarray(self) -> Array:
        matrix = np.zeros(self.shape, self.dtype)
        matrix[:, : self.numbers.shape[1]] = self.numbers
        matrix[self._ones()] = 1
        return matrix

    def _ones(self) -> tuple[Array, Array]:
        """The row and the column of each indicator that is set."""
        rows, places = np.nonzero(self.codes)
        return rows, self.starts[places] + self.codes[rows, places] - 1
