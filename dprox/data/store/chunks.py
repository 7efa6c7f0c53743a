"""Writing batches of rows as the chunk files of a store, or of a consecutive part of one.

An uncompressed chunk is the bytes of its rows, so batches go straight to the chunk files. The Zarr
library writes the metadata, once the shapes are known.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import zarr
from scipy import sparse

from dprox.arrays import Array
from dprox.data.matrices.coded import CODED_LAYOUT, CodedMatrix
from dprox.data.source import Matrix
from dprox.data.vectors import require_plain
from dprox.errors import InputError

CHUNK_BYTES = 32 * 2**20
# One-dimensional arrays are read in slices that go with a block of X, so their chunks are smaller.
VECTOR_CHUNKS_PER_CHUNK = 16


class RowBatch(NamedTuple):
    """Consecutive rows. `y` holds numbers, booleans or text."""

    X: Matrix | CodedMatrix
    y: Array | None = None
    weights: Array | None = None
    offset: Array | None = None
    folds: Array | None = None  # a label for each row, as are the groups
    groups: Array | None = None

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self))

    def vectors(self) -> dict[str, Array]:
        given = zip(self._fields[1:], self[1:], strict=True)
        return {name: np.asarray(rows) for name, rows in given if rows is not None}


def _size(values: Any) -> int:
    if isinstance(values, CodedMatrix):
        return values.numbers.nbytes + values.codes.nbytes
    if sparse.issparse(values):
        return int(values.data.nbytes + values.indices.nbytes + values.indptr.nbytes)
    return 0 if values is None else int(values.nbytes)


class Position(NamedTuple):
    """A place between two rows."""

    rows: int = 0
    entries: int = 0  # of a sparse X


@dataclass(frozen=True)
class Output:
    """Where chunks are written, and what comes before them in the store."""

    folder: Path
    on_full: Callable[[Path], None] = lambda chunk: None  # is given each chunk written in full
    start: Position = field(default_factory=Position)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the text vectors


class ArrayWriter:
    """Appends rows to the chunk files of one array, which has `length(position)` rows up to there.

    If it starts within a chunk, that chunk's file holds only the rest.
    """

    def __init__(
        self,
        output: Output,
        name: str,
        first: Array,
        chunk_bytes: int,
        length: Callable[[Position], int] = attrgetter("rows"),
    ) -> None:
        self.output, self.name, self.length = output, name, length
        self.dtype = first.dtype.newbyteorder("<")
        self.row_shape = first.shape[1:]
        self.row_bytes = self.dtype.itemsize * int(np.prod(self.row_shape))
        self.chunk_rows = max(1, chunk_bytes // self.row_bytes)
        self.rows = self._start = length(output.start)
        (output.folder / name).mkdir(parents=True)

    def append(self, rows: Array) -> None:
        rows = np.ascontiguousarray(self._checked(rows), dtype=self.dtype)
        while len(rows):
            room = self.chunk_rows - self.rows % self.chunk_rows
            part, rows = rows[:room], rows[room:]
            chunk = self.output.folder / self.key(self.rows)
            with chunk.open("ab") as file:
                file.write(part.data)
            self.rows += len(part)
            if len(part) == room and self.rows - self.chunk_rows >= self._start:
                self.output.on_full(chunk)

    def key(self, row: int) -> str:
        """That of the chunk which holds the row."""
        return f"{self.name}/c.{row // self.chunk_rows}" + ".0" * len(self.row_shape)

    @property
    def stored_chunk_bytes(self) -> int:
        """Once all rows are there. An array that is shorter than a chunk has a smaller one."""
        return min(self.chunk_rows, self.rows) * self.row_bytes

    def pad(self) -> None:
        """Zarr stores the last chunk at full size."""
        if self.rows % self.chunk_rows:
            chunk = self.output.folder / self.key(self.rows)
            os.truncate(chunk, self.stored_chunk_bytes)
            self.output.on_full(chunk)

    def describe(self, root: zarr.Group, **attributes: Any) -> None:
        root.create_array(
            self.name,
            shape=(self.rows, *self.row_shape),
            chunks=(max(1, min(self.chunk_rows, self.rows)), *self.row_shape),
            dtype=self.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            attributes=attributes,
        )

    def _checked(self, rows: Array) -> Array:
        if rows.shape[1:] != self.row_shape or not np.can_cast(rows.dtype, self.dtype):
            raise InputError(
                f"{self.name} began with {self.dtype.name} rows of shape "
                f"{self.row_shape}, but row {self.rows} is {rows.dtype.name} {rows.shape[1:]}."
            )
        return rows


class _LabelWriter(ArrayWriter):
    """Stores text as positions in the list of its distinct values."""

    def __init__(self, output: Output, name: str, chunk_bytes: int) -> None:
        super().__init__(output, name, np.empty(0, np.int32), chunk_bytes)
        self.codes = {label: code for code, label in enumerate(output.labels.get(name, ()))}

    def append(self, rows: Array) -> None:
        codes = (self.codes.setdefault(str(label), len(self.codes)) for label in rows.tolist())
        super().append(np.fromiter(codes, np.int32, len(rows)))

    def describe(self, root: zarr.Group, **attributes: Any) -> None:
        super().describe(root, labels=list(self.codes))


class _DenseWriter(ArrayWriter):
    version = 1

    @property
    def arrays(self) -> list[ArrayWriter]:
        return [self]

    @property
    def columns(self) -> int:
        return int(self.row_shape[0])


class _SparseWriter:
    """Appends rows to a CSR matrix in AnnData's layout. It is as wide as its widest batch."""

    version = 1

    def __init__(self, output: Output, first: Any, chunk_bytes: int) -> None:
        def member(name: str, dtype: Any, length: Callable[[Position], int]) -> ArrayWriter:
            return ArrayWriter(output, f"X/{name}", np.empty(0, dtype), chunk_bytes, length)

        self.columns = int(first.shape[1])
        self.data = member("data", first.dtype, attrgetter("entries"))
        self.indices = member("indices", np.int32, attrgetter("entries"))
        self.indptr = member("indptr", np.int64, lambda at: at.rows + 1 if at.rows else 0)
        self.arrays = [self.data, self.indices, self.indptr]
        if not output.start.rows:
            self.indptr.append(np.zeros(1, np.int64))

    def append(self, rows: Any) -> None:
        rows = sparse.csr_array(rows)
        if rows.shape[1] > np.iinfo(np.int32).max:
            raise InputError(f"X has {rows.shape[1]} columns; a store holds fewer than 2**31.")
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        self.columns = max(self.columns, int(rows.shape[1]))
        self.indptr.append(rows.indptr[1:].astype(np.int64) + self.data.rows)
        self.data.append(rows.data)
        self.indices.append(rows.indices.astype(np.int32, copy=False))

    def describe(self, root: zarr.Group) -> None:
        shape = [self.indptr.rows - 1, self.columns]
        layout = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
        root.create_group("X", attributes=layout)
        for part in self.arrays:
            part.describe(root)


class _CodedWriter:
    """Appends rows to a group of `codes` and, if there are numeric columns, `numbers`."""

    version = 2

    def __init__(self, output: Output, first: CodedMatrix, chunk_bytes: int) -> None:
        self.columns, self.sizes = first.shape[1], first.sizes
        parts = {"codes": first.codes, "numbers": first.numbers}
        widths = {name: rows.shape[1] * rows.itemsize for name, rows in parts.items()}
        chunk_rows = max(chunk_bytes // sum(widths.values()), 1)  # the same for both
        self.parts = {
            name: ArrayWriter(output, f"X/{name}", parts[name], chunk_rows * width)
            for name, width in widths.items()
            if width
        }
        self.arrays = list(self.parts.values())

    def append(self, rows: Any) -> None:
        if getattr(rows, "sizes", None) != self.sizes or rows.shape[1] != self.columns:
            row = self.parts["codes"].rows
            raise InputError(f"X has other columns or levels from row {row} on than before it.")
        for name, part in self.parts.items():
            part.append(getattr(rows, name))

    def describe(self, root: zarr.Group) -> None:
        shape, sizes = [self.parts["codes"].rows, self.columns], list(map(int, self.sizes))
        layout = {"encoding-type": CODED_LAYOUT, "shape": shape, "sizes": sizes}
        root.create_group("X", attributes=layout)
        for part in self.arrays:
            part.describe(root)


class BatchWriter:
    """The matrix and the vectors of one store, kept in step.

    The `first` batch sets the types, and whether X is dense, sparse or coded. It is not written.
    """

    matrix: _DenseWriter | _SparseWriter | _CodedWriter

    def __init__(self, output: Output, first: RowBatch, chunk_bytes: int) -> None:
        X: Any = first.X
        if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf":
            raise InputError(f"X must be a matrix of numbers, not {X.dtype} of shape {X.shape}.")
        for name, rows in first.vectors().items():
            require_plain(rows.dtype, name)
        small = chunk_bytes // VECTOR_CHUNKS_PER_CHUNK
        if isinstance(X, CodedMatrix):
            self.matrix = _CodedWriter(output, X, chunk_bytes)
        elif sparse.issparse(X):
            self.matrix = _SparseWriter(output, X, small)
        else:
            self.matrix = _DenseWriter(output, "X", X, chunk_bytes)
        self.rows = output.start.rows
        self.vectors = {
            name: ArrayWriter(output, name, rows, small)
            if rows.dtype.kind in "biuf"
            else _LabelWriter(output, name, small)
            for name, rows in first.vectors().items()
        }
        self.arrays = [*self.matrix.arrays, *self.vectors.values()]

    @property
    def version(self) -> int:
        return self.matrix.version if self.vectors.keys() <= {"y", "weights"} else 2

    def append(self, batch: RowBatch) -> None:
        if batch.X.shape[0] == 0:
            return
        vectors = batch.vectors()
        self._check(batch.X.shape[0], vectors)
        self.matrix.append(cast(Any, batch.X))
        for name, rows in vectors.items():
            self.vectors[name].append(rows)
        self.rows += batch.X.shape[0]

    def describe(self, root: zarr.Group) -> None:
        """Create the members' metadata."""
        self.matrix.describe(root)
        for vector in self.vectors.values():
            vector.describe(root)

    def _check(self, rows: int, vectors: dict[str, Array]) -> None:
        for name in vectors.keys() | self.vectors.keys():
            if name not in vectors or name not in self.vectors or len(vectors[name]) != rows:
                raise InputError(f"X and {name} differ in length in the batch at row {self.rows}.")
