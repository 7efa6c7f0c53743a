"""LIBSVM files: on each line a label, then index:value pairs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.remote.files import File
from dprox.data.tables.finding.formats import open_text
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
