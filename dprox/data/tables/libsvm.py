"""LIBSVM files: on each line a label, then index:value pairs."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.chunk_writing import Batch
from dprox.data.remote.files import File, fetched_ahead
from dprox.data.tables.formats import kind_of, open_text
from dprox.data.tables.precision import FLOAT32, widen
from dprox.errors import InputError

BATCH_CHARACTERS = 2**20
MAX_INDEX = 2**31 - 2


def read_libsvm(path: File) -> Iterator[tuple[csr_array, Array]]:
    """Batches of rows and labels. Columns are the indices as written, so widths vary."""
    with open_text(path) as file:
        start = 1
        while lines := file.readlines(BATCH_CHARACTERS):
            try:
                yield _parse(lines)
            except ValueError:
                raise _fault(path, lines, start) from None
            start += len(lines)


def select_columns(matrix: csr_array, first: int, count: int) -> csr_array:
    """The columns with indices `first:first + count`; those that no row uses are zero."""
    shape = (matrix.shape[0], max(matrix.shape[1], first + count))
    return csr_array((matrix.data, matrix.indices, matrix.indptr), shape)[:, first : first + count]


def _parse(lines: list[str]) -> tuple[csr_array, Array]:
    text = pa.array(lines, pa.large_string())
    if any("#" in line or "qid" in line for line in lines):
        text = pc.replace_substring_regex(text, r"#.*|\sqid:\d+", "")
    text = pc.ascii_trim_whitespace(text)
    words = pc.ascii_split_whitespace(text.filter(pc.not_equal(text, "")))
    starts, tokens = words.offsets.to_numpy(), words.flatten()
    is_pair = np.ones(len(tokens), bool)
    is_pair[starts[:-1]] = False
    labels = _cast(tokens.take(starts[:-1]), pa.float64(), "the label must be one number")
    indices, values = _split_pairs(tokens.filter(is_pair))
    if not (np.isfinite(values).all() and np.isfinite(labels).all()):
        raise ValueError("a value is missing or infinite")
    shape = (len(labels), int(indices.max(initial=0)) + 1)
    matrix = csr_array((values, indices.astype(np.int32), starts - np.arange(len(starts))), shape)
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        raise ValueError("an index occurs twice")
    return matrix, labels


def _split_pairs(pairs: pa.Array) -> tuple[Array, Array]:
    halves = pc.split_pattern(pairs, ":")
    if (np.diff(halves.offsets.to_numpy()) != 2).any():
        raise ValueError("features must be written as index:value")
    indices = _cast(pc.list_element(halves, 0), pa.int64(), "an index is not a whole number")
    if indices.min(initial=0) < 0 or indices.max(initial=0) > MAX_INDEX:
        raise ValueError(f"an index is not between 0 and {MAX_INDEX}")
    return indices, _cast(pc.list_element(halves, 1), pa.float64(), "a value is not a number")


def _cast(words: pa.Array, kind: pa.DataType, fault: str) -> Array:
    try:
        return np.array(words.cast(kind))
    except pa.ArrowInvalid:
        raise ValueError(fault) from None


def _fault(path: File, lines: list[str], start: int) -> InputError:
    """Finds the first line that does not parse, by bisection."""
    half = max(1, len(lines) // 2)
    try:
        _parse(lines[:half])
    except ValueError as error:
        if half == 1:
            return InputError(f"{path}, line {start}: {error}, in {lines[0].strip()[:60]!r}.")
        return _fault(path, lines[:half], start)
    return _fault(path, lines[half:], start + half)


@dataclass(frozen=True)
class LibsvmPlan:
    first_index: int
    dtype: np.dtype[Any]
    feature_names = None

    @property
    def encoding(self) -> dict[str, Any]:
        return {"kind": "libsvm", "first_index": self.first_index}

    def encode(self, rows: tuple[csr_array, Array]) -> Batch:
        matrix, labels = rows
        count = max(1, matrix.shape[1] - self.first_index)
        return Batch(select_columns(matrix, self.first_index, count).astype(self.dtype), labels)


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
