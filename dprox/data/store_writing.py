"""Writing a stream of row batches as a store.

An uncompressed chunk is the bytes of its rows, so batches go straight to the chunk files. The Zarr
library writes the metadata, once the shapes are known.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import zarr
from scipy import sparse

from dprox.arrays import Array
from dprox.data.coded import CodedMatrix
from dprox.data.source import Matrix
from dprox.errors import InputError

# Version 2 adds level codes, more vectors and its own encoding. A store without them is version 1.
VERSIONS = (1, 2)
CODED_LAYOUT = "dprox-coded"
CHUNK_BYTES = 32 * 2**20
# One-dimensional arrays are read in slices that go with a block of X, so their chunks are smaller.
VECTOR_CHUNKS_PER_CHUNK = 16


class Batch(NamedTuple):
    """Consecutive rows. `y` holds numbers, booleans or text."""

    X: Matrix | CodedMatrix
    y: Array | None = None
    weights: Array | None = None
    offset: Array | None = None
    folds: Array | None = None  # a label for each row, as are the groups
    groups: Array | None = None


def write_store(
    path: str | os.PathLike[str],
    batches: Iterable[Batch | tuple[Any, ...]],
    *,
    feature_names: Sequence[str] | None = None,
    encoding: dict[str, Any] | None = None,
    chunk_bytes: int = CHUNK_BYTES,
) -> Path:
    """Write batches `(X, y)` or `(X, y, weights)` as a new store, holding one at a time.

    The first batch sets the types, and whether X is dense, sparse or coded. A failure leaves
    nothing behind, and a killed process leaves a store that is marked incomplete.
    """
    with _new_directory(Path(path)) as root:
        group = zarr.open_group(root, mode="w-", attributes=_header(1, complete=False))
        writer = _Writer(root, chunk_bytes)
        for batch in batches:
            writer.append(Batch(*batch))
        writer.finish(group)
        if feature_names is not None:
            _write_names(group, feature_names, writer.matrix.columns)
        members = sorted(group.keys())
        version = max((encoding or {}).get("version", 1), writer.version)
        group.update_attributes(_header(version, complete=True, members=members, encoding=encoding))
    return root


def refuse_existing(output: Path) -> None:
    """Check, before any work is done, that `output` can be created."""
    if os.path.lexists(output):
        raise InputError(f"{output} already exists. Remove it, or choose another name.")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"Cannot create {output}: {output.parent} is not a writable folder.")


def _header(version: int, **fields: Any) -> dict[str, Any]:
    return {"dprox": {"version": version, **fields}}


@contextmanager
def _new_directory(root: Path) -> Iterator[Path]:
    refuse_existing(root)
    root.mkdir()
    try:
        yield root
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        raise


def _write_names(group: zarr.Group, names: Sequence[str], columns: int) -> None:
    if len(names) != columns:
        raise InputError(f"There are {len(names)} feature names for {columns} columns.")
    array = group.create_array("feature_names", shape=(columns,), chunks=(columns,), dtype=str)
    array.with_config({"write_empty_chunks": True})[:] = np.array(names, dtype=object)


class _ArrayWriter:
    """Appends rows to the chunk files of one array."""

    def __init__(self, directory: Path, first: Array, chunk_bytes: int) -> None:
        self.directory = directory
        self.dtype = first.dtype.newbyteorder("<")
        self.row_shape = first.shape[1:]
        self.row_bytes = self.dtype.itemsize * int(np.prod(self.row_shape))
        self.chunk_rows = max(1, chunk_bytes // self.row_bytes)
        self.rows = 0
        directory.mkdir(parents=True)

    def append(self, rows: Array) -> None:
        rows = np.ascontiguousarray(self._checked(rows), dtype=self.dtype)
        while len(rows):
            room = self.chunk_rows - self.rows % self.chunk_rows
            part, rows = rows[:room], rows[room:]
            with self._chunk_of(self.rows).open("ab") as file:
                file.write(part.data)
            self.rows += len(part)

    def finish(self, group: zarr.Group, **attributes: Any) -> None:
        chunk_rows = max(1, min(self.chunk_rows, self.rows))
        if self.rows:  # Zarr stores the last chunk at full size.
            os.truncate(self._chunk_of(self.rows - 1), chunk_rows * self.row_bytes)
        group.create_array(
            self.directory.name,
            shape=(self.rows, *self.row_shape),
            chunks=(chunk_rows, *self.row_shape),
            dtype=self.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            attributes=attributes,
        )

    def _chunk_of(self, row: int) -> Path:
        return self.directory / (f"c.{row // self.chunk_rows}" + ".0" * len(self.row_shape))

    def _checked(self, rows: Array) -> Array:
        if rows.shape[1:] != self.row_shape or not np.can_cast(rows.dtype, self.dtype):
            raise InputError(
                f"{self.directory.name} began with {self.dtype.name} rows of shape "
                f"{self.row_shape}, but row {self.rows} is {rows.dtype.name} {rows.shape[1:]}."
            )
        return rows


class _LabelWriter(_ArrayWriter):
    """Stores text as positions in the list of its distinct values."""

    def __init__(self, directory: Path, chunk_bytes: int) -> None:
        super().__init__(directory, np.empty(0, np.int32), chunk_bytes)
        self.codes: dict[str, int] = {}

    def append(self, rows: Array) -> None:
        codes = (self.codes.setdefault(str(label), len(self.codes)) for label in rows.tolist())
        super().append(np.fromiter(codes, np.int32, len(rows)))

    def finish(self, group: zarr.Group, **attributes: Any) -> None:
        super().finish(group, labels=list(self.codes))


class _DenseWriter(_ArrayWriter):
    version = 1

    @property
    def columns(self) -> int:
        return int(self.row_shape[0])


class _SparseWriter:
    """Appends rows to a CSR matrix in AnnData's layout. It is as wide as its widest batch."""

    version = 1

    def __init__(self, directory: Path, first: Any, chunk_bytes: int) -> None:
        self.name, self.columns = directory.name, 0
        self.data = _ArrayWriter(directory / "data", np.empty(0, first.dtype), chunk_bytes)
        self.indices = _ArrayWriter(directory / "indices", np.empty(0, np.int32), chunk_bytes)
        self.indptr = _ArrayWriter(directory / "indptr", np.empty(0, np.int64), chunk_bytes)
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

    def finish(self, group: zarr.Group) -> None:
        shape = [self.indptr.rows - 1, self.columns]
        layout = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
        matrix = group.create_group(self.name, attributes=layout)
        for part in (self.data, self.indices, self.indptr):
            part.finish(matrix)


class _CodedWriter:
    """Appends rows to a group of `codes` and, if there are numeric columns, `numbers`."""

    version = 2

    def __init__(self, directory: Path, first: CodedMatrix, chunk_bytes: int) -> None:
        self.name, self.columns, self.sizes = directory.name, first.shape[1], first.sizes
        parts = {"codes": first.codes, "numbers": first.numbers}
        widths = {name: rows.shape[1] * rows.itemsize for name, rows in parts.items()}
        chunk_rows = max(chunk_bytes // sum(widths.values()), 1)  # the same for both
        self.parts = {
            name: _ArrayWriter(directory / name, parts[name], chunk_rows * width)
            for name, width in widths.items()
            if width
        }

    def append(self, rows: Any) -> None:
        if getattr(rows, "sizes", None) != self.sizes or rows.shape[1] != self.columns:
            row = self.parts["codes"].rows
            raise InputError(f"X has other columns or levels from row {row} on than before it.")
        for name, part in self.parts.items():
            part.append(getattr(rows, name))

    def finish(self, group: zarr.Group) -> None:
        shape, sizes = [self.parts["codes"].rows, self.columns], list(map(int, self.sizes))
        layout = {"encoding-type": CODED_LAYOUT, "shape": shape, "sizes": sizes}
        matrix = group.create_group(self.name, attributes=layout)
        for part in self.parts.values():
            part.finish(matrix)


class _Writer:
    """The matrix and the vectors of one store, kept in step."""

    matrix: _DenseWriter | _SparseWriter | _CodedWriter

    def __init__(self, root: Path, chunk_bytes: int) -> None:
        self.root, self.chunk_bytes, self.rows = root, chunk_bytes, 0
        self.vectors: dict[str, _ArrayWriter] = {}

    @property
    def version(self) -> int:
        return self.matrix.version if self.vectors.keys() <= {"y", "weights"} else 2

    def append(self, batch: Batch) -> None:
        given = dict(zip(Batch._fields[1:], batch[1:], strict=True))
        vectors = {name: np.asarray(rows) for name, rows in given.items() if rows is not None}
        if batch.X.shape[0] == 0:
            return
        if not self.rows:
            self._start(batch.X, vectors)
        self._check(batch.X.shape[0], vectors)
        self.matrix.append(cast(Any, batch.X))
        for name, rows in vectors.items():
            self.vectors[name].append(rows)
        self.rows += batch.X.shape[0]

    def finish(self, group: zarr.Group) -> None:
        if not self.rows:
            raise InputError("There are no rows to store.")
        self.matrix.finish(group)
        for vector in self.vectors.values():
            vector.finish(group)

    def _start(self, X: Any, vectors: dict[str, Array]) -> None:
        if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf":
            raise InputError(f"X must be a matrix of numbers, not {X.dtype} of shape {X.shape}.")
        small = self.chunk_bytes // VECTOR_CHUNKS_PER_CHUNK
        if isinstance(X, CodedMatrix):
            self.matrix = _CodedWriter(self.root / "X", X, self.chunk_bytes)
        elif sparse.issparse(X):
            self.matrix = _SparseWriter(self.root / "X", X, small)
        else:
            self.matrix = _DenseWriter(self.root / "X", X, self.chunk_bytes)
        for name, rows in vectors.items():
            if rows.dtype.kind in "biuf":
                self.vectors[name] = _ArrayWriter(self.root / name, rows, small)
            else:
                self.vectors[name] = _LabelWriter(self.root / name, small)

    def _check(self, rows: int, vectors: dict[str, Array]) -> None:
        for name in vectors.keys() | self.vectors.keys():
            if name not in vectors or name not in self.vectors or len(vectors[name]) != rows:
                raise InputError(f"X and {name} differ in length in the batch at row {self.rows}.")
