"""Learning how to store LIBSVM files. It mirrors `schema`, which does so for named columns."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.remote.files import File, fetched_ahead
from dprox.data.store.chunks import RowBatch
from dprox.data.tables.converting.precision import FLOAT32, widen
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.readers.libsvm import read_libsvm, select_columns
from dprox.errors import InputError


@dataclass(frozen=True)
class LibsvmPlan:
    first_index: int
    dtype: np.dtype[Any]
    feature_names = None

    @property
    def encoding(self) -> dict[str, Any]:
        return {"kind": "libsvm", "first_index": self.first_index}

    def encode(self, rows: tuple[csr_array, Array]) -> RowBatch:
        matrix, labels = rows
        count = max(1, matrix.shape[1] - self.first_index)
        return RowBatch(select_columns(matrix, self.first_index, count).astype(self.dtype), labels)


class LibsvmSchema:
    """The precision of the rows added so far, and whether their indices start at 0 or 1."""

    dropped, problems, kept = 0, (), None

    def __init__(self, files: Sequence[File], float32: bool) -> None:
        self.sources, self.float32 = files, float32
        self.first_index, self.dtype, self.rows, self.values = 1, FLOAT32, 0, 0

    def read(self) -> Iterator[tuple[csr_array, Array]]:
        for path in fetched_ahead(self.sources):
            if kind_of(path) != "libsvm":
                raise InputError(f"{path} is not a LIBSVM file, but the first one is.")
            yield from read_libsvm(path)

    def add(self, rows: tuple[csr_array, Array]) -> None:
        matrix = rows[0]
        self.rows += matrix.shape[0]
        self.values += matrix.nnz
        self.first_index = int(matrix.indices.min(initial=self.first_index))
        self.dtype = widen(self.dtype, matrix.data, self.float32)

    def part(self, files: Sequence[File]) -> "LibsvmSchema":
        return LibsvmSchema(files, self.float32)

    def merge(self, later: "LibsvmSchema") -> None:
        self.rows, self.values = self.rows + later.rows, self.values + later.values
        self.first_index = min(self.first_index, later.first_index)
        self.dtype = np.promote_types(self.dtype, later.dtype)

    def version(self) -> Hashable:
        return self.plan()

    def plan(self) -> LibsvmPlan:
        return LibsvmPlan(self.first_index, self.dtype)

    def check(self) -> None:
        if not self.values:
            raise InputError(f"{self.sources[0]} has no index:value pairs.")
