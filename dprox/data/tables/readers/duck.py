"""Streaming a table through DuckDB, which reads both delimited text and Parquet.

No text of the user's enters a query: paths are bound variables, and columns go by position.
"""

import glob
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dprox.arrays import Array
from dprox.cores import core_count
from dprox.data.remote.files import File
from dprox.data.tables.finding.names import partitions
from dprox.data.tables.readers.base import (
    CellBatch,
    NumberColumns,
    Table,
    batch_rows,
    by_name,
)
from dprox.data.tables.readers.days import days_sql
from dprox.data.tables.readers.notation import Notation
from dprox.data.text import MISSING_WORDS
from dprox.errors import InputError

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    # Left to itself DuckDB keeps, and reads ahead, as much of a file as the machine has room for.
    "enable_external_file_cache": False,
    "read_ahead_depth": 2,
}
# What a scan holds: a base, and for each thread its buffers and 2,048 rows of each column.
BASE_BYTES = 96 * 10**6
VECTOR_ROWS = 2048
_NUMERIC = re.compile(r"FLOAT|DOUBLE|DECIMAL\([\d, ]*\)|[A-Z]*INT|U?INTEGER")
_FITS_FLOAT32 = ("FLOAT", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT")


@cache
def database(threads: int) -> duckdb.DuckDBPyConnection:
    """Shared, since starting one costs more than reading a small file."""
    shared = duckdb.connect(config=_CONFIG | {"threads": threads})
    shared.execute("SET GLOBAL disable_parquet_prefetching = true")  # pages, not row groups
    return shared


class ReadError(InputError):
    """DuckDB cannot parse a file."""


def first_line(message: str) -> str:
    return f" cannot be read: {message.splitlines()[0]}"


@contextmanager
def connect(
    path: File, file: File, threads: int = 1, cause: Callable[[str], str] = first_line
) -> Iterator[duckdb.DuckDBPyConnection]:
    """`file` is what is read: the `path` itself, or a copy of it."""
    with database(threads).cursor() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET VARIABLE path = ?", [glob.escape(os.path.abspath(file))])
        connection.execute("SET VARIABLE folders = ?::VARCHAR[]", [[*partitions(path).values()]])
        try:
            yield connection
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if "interrupt" in str(error)[:40].lower():
                raise KeyboardInterrupt from None
            message = str(error).replace(os.fspath(file), str(path))
            raise ReadError(f"{path}{cause(message)}") from None


def _of_equal_size(reader: pa.RecordBatchReader, size: int) -> Iterator[pa.RecordBatch]:
    """DuckDB also ends a batch where a thread's work ends, which would change a sum's rounding."""
    held = pa.Table.from_batches([], reader.schema)
    for batch in reader:
        if len(batch) == size and not len(held):
            yield batch
            continue
        held = pa.Table.from_batches([*filter(len, held.to_batches()), batch])
        while len(held) >= size:
            yield from held.slice(0, size).combine_chunks().to_batches()
            held = held.slice(size)
    yield from held.combine_chunks().to_batches()


def _is_present(cells: pa.Array) -> Array:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return ~np.asarray(pc.is_in(words, pa.array(MISSING_WORDS)))


def _mark_text(
    values: Array, cells: pa.Array, notation: Notation | None, has_underscore: bool
) -> None:
    """Where the cast gave NaN for a cell that is not missing: its grouped number, or infinity.

    Dates have no `notation`. With `has_underscore`, cells such as 1_000 are text too.
    """
    if has_underscore:
        values[np.flatnonzero(pc.match_substring(cells, "_").fill_null(False))] = np.nan
    gaps = np.flatnonzero(np.isnan(values))
    if len(failed := gaps[_is_present(cells.take(gaps))]):
        values[failed] = np.inf if notation is None else notation.ungroup(cells.take(failed))


def _number_sql(text: str, notation: Notation, boolean: bool) -> str:
    if not boolean:
        return notation.cast_sql(text)
    words = f"CASE lower(trim({text})) WHEN 'true' THEN 1 WHEN 'false' THEN 0"
    return f"{words} ELSE {notation.cast_sql(text)} END"


def parse_cells(cells: pa.Array, in_days: bool, boolean: bool) -> Array:
    """Text that is in memory, as the numbers that it would give in a file."""
    cells, notation = cells.cast(pa.large_string()), Notation()
    query = days_sql("c", "VARCHAR") if in_days else _number_sql("c", notation, boolean)
    with database(1).cursor() as connection:
        parsed = connection.from_arrow(pa.table({"c": cells})).project(query).to_arrow_table()
    values = parsed.column(0).to_numpy().astype(np.float64)
    _mark_text(values, cells, None if in_days else notation, has_underscore=True)
    return values


def affordable_threads(path: File, thread_bytes: int, memory: int) -> int:
    """The base is granted under any budget, so that a small budget can fit a narrow table."""
    if thread_bytes > max(memory - BASE_BYTES, BASE_BYTES):
        raise InputError(
            f"Reading the columns of {path} needs {(BASE_BYTES + thread_bytes) / 1e6:,.0f} MB but "
            f"memory is {memory / 1e6:,.0f} MB. Allow more memory, or save the data as .npy."
        )
    return max(1, min((memory - BASE_BYTES) // thread_bytes, core_count()))


class DuckTable(Table):
    """A file with the `own` names and SQL `types`. Folders named key=value add columns to them."""

    durations: dict[int, pa.DataType]  # the Arrow types of the columns that hold durations

    def __init__(self, path: File, own: Sequence[str], types: list[str], version: int) -> None:
        keys = ["" if key.casefold() in map(str.casefold, own) else key for key in partitions(path)]
        super().__init__(path, by_name(path, [*own, *keys]))
        self.types, self.folder_columns = types + ["VARCHAR"] * len(keys), keys
        self.file, self.version, self.durations = path, version, {}

    @abstractmethod
    def _source(self) -> str:
        """A query for the file's own columns."""

    def scan(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        fields = [self._number(i, group) for group in numbers for i in group.columns]
        size = batch_rows(len(fields) + len(texts))
        marked = [i for g in numbers if g.mark_text for i in g.columns if not self._is_numeric(i)]
        raw = {column: len(fields) + at for at, column in enumerate({*marked, *texts})}
        fields += [f"c{i}::VARCHAR" for i in raw]
        fields += map(self._has_underscore, numbers)
        starts = np.cumsum([0, *(len(group.columns) for group in numbers)]).tolist()
        with self._connect(self.threads) as connection:
            reader = connection.sql(self._select(fields)).to_arrow_reader(size)
            start -= self.first_row
            for whole in _of_equal_size(reader, size):
                batch, start = whole.slice(min(start, len(whole))), max(start - len(whole), 0)
                if len(batch):
                    matrices = [
                        self._matrix(batch, starts[at], group, raw, batch[at - len(numbers)])
                        for at, group in enumerate(numbers)
                    ]
                    yield CellBatch(matrices, [batch.column(raw[i]) for i in texts])

    def cell(self, row: int, column: int) -> str:
        with closing(self.scan([], [column], row)) as batches:  # type: ignore[type-var]
            return next(batches).texts[0][0].as_py() or ""

    def _connect(self, threads: int = 1) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
        return connect(self.path, self.file, threads, self._cause)

    def _cause(self, message: str) -> str:
        return first_line(message)

    def _select(self, fields: list[str]) -> str:
        named = ", ".join(f"{field} AS f{i}" for i, field in enumerate(fields))
        keys = range(1, len(self.folder_columns) + 1)
        values = "".join(f", getvariable('folders')[{key}]" for key in keys)
        aliases = ", ".join(f"c{i}" for i in range(len(self.types)))
        return f"SELECT {named} FROM (SELECT *{values} FROM ({self._source()})) t({aliases})"

    def _is_numeric(self, column: int) -> bool:
        is_duration = column in self.durations and self.version > 1
        return bool(_NUMERIC.fullmatch(self.types[column])) and not is_duration

    def _number(self, column: int, group: NumberColumns) -> str:
        if column in group.in_days:
            return days_sql(f"c{column}", self.types[column], self.durations.get(column))
        if self._is_numeric(column):
            return f"c{column}::{'FLOAT' if self.types[column] in _FITS_FLOAT32 else 'DOUBLE'}"
        if column in self.durations:  # A duration's digits are no number without its unit.
            return "NULL::DOUBLE"
        return _number_sql(f"c{column}::VARCHAR", self.notation, column in group.booleans)

    def _has_underscore(self, group: NumberColumns) -> str:
        """The cast takes 18_24 for 1824. Testing whole rows costs the least."""
        cells = [f"c{i}" for i in group.columns if self.types[i] == "VARCHAR"]
        return (
            f"contains(concat({', '.join(cells)}), '_')" if cells and self.version > 1 else "false"
        )

    def _matrix(
        self,
        batch: pa.RecordBatch,
        start: int,
        group: NumberColumns,
        raw: dict[int, int],
        has_underscore: Any,
    ) -> Array:
        """`raw` says where in the batch a column is, as text. `has_underscore` is for each row."""
        if not group.columns:
            return np.empty((batch.num_rows, 0), np.float32)
        fields = batch.select(range(start, start + len(group.columns)))
        matrix = fields.to_tensor(null_to_nan=True).to_numpy()
        if not group.mark_text:
            matrix[np.flatnonzero(has_underscore)] = np.nan
            return matrix
        any_underscore = has_underscore.true_count > 0
        for at in np.flatnonzero(np.isnan(matrix).any(axis=0) | any_underscore).tolist():
            if (column := group.columns[at]) in raw:
                notation = None if column in group.in_days else self.notation
                _mark_text(matrix[:, at], batch.column(raw[column]), notation, any_underscore)
        return matrix
