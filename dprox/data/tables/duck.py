"""Streaming a table through DuckDB, which reads both delimited text and Parquet.

No text of the user's enters a query: paths are bound variables, and columns go by position.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dprox.arrays import Array
from dprox.data.tables.base import MISSING_MARKS, Cells, Numbers, Table, batch_rows
from dprox.data.tables.files import partitions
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
def _database(threads: int) -> duckdb.DuckDBPyConnection:
    """Shared, since starting one costs more than reading a small file."""
    database = duckdb.connect(config=_CONFIG | {"threads": threads})
    database.execute("SET GLOBAL disable_parquet_prefetching = true")  # pages, not row groups
    return database


@contextmanager
def connect(path: Path, threads: int = 1) -> Iterator[duckdb.DuckDBPyConnection]:
    with _database(threads).cursor() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET VARIABLE path = ?", [glob.escape(str(path.absolute()))])
        connection.execute("SET VARIABLE folders = ?::VARCHAR[]", [[*partitions(path).values()]])
        try:
            yield connection
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if "interrupt" in str(error)[:40].lower():
                raise KeyboardInterrupt from None
            raise InputError(f"{path}{_cause(str(error))}") from None


def _cause(message: str) -> str:
    """One line in place of DuckDB's many, which advise options that the user cannot set."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    place = f", line {line[1]}" if line else ""
    if re.search(r"Original Line:[ \t\r]*\nExpected", message):
        return f"{place} holds only spaces. Remove it."
    if fields := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        amount = "more" if int(fields[2]) > int(fields[1]) else fields[2]
        return f"{place}: the header has {fields[1]} fields, but this line has {amount}."
    if "unterminated quote" in message:
        return f"{place}: a quotation mark is misplaced or never closed."
    if "Invalid unicode" in message:
        return f"{place}: this is not UTF-8 text. Save the file as 'CSV UTF-8'."
    if "state machine" in message:
        return f"{place} mixes line endings (CRLF and LF). Save it with one kind."
    return f"{place} cannot be read: {message.splitlines()[0]}"


def _matrix(batch: pa.RecordBatch, start: int, group: Numbers, raw: dict[int, int]) -> Array:
    """`raw` says where in the batch a column is, as text."""
    if not group.columns:
        return np.empty((batch.num_rows, 0), np.float32)
    fields = batch.select(range(start, start + len(group.columns)))
    matrix = fields.to_tensor(null_to_nan=True).to_numpy()
    if group.mark_text:
        for at in np.flatnonzero(np.isnan(matrix).any(axis=0)).tolist():
            if (field := raw.get(group.columns[at])) is not None:
                gaps = np.flatnonzero(np.isnan(matrix[:, at]))
                matrix[gaps[_is_present(batch.column(field).take(gaps))], at] = np.inf
    return matrix


def _is_present(cells: pa.Array) -> Array:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return ~np.asarray(pc.is_in(words, pa.array(MISSING_MARKS)))


def affordable_threads(path: Path, thread_bytes: int, memory: int) -> int:
    """The base is granted under any budget, so that a small budget can fit a narrow table."""
    if thread_bytes > max(memory - BASE_BYTES, BASE_BYTES):
        raise InputError(
            f"Reading the columns of {path} needs {(BASE_BYTES + thread_bytes) / 1e6:,.0f} MB but "
            f"memory is {memory / 1e6:,.0f} MB. Allow more memory, or save the data as .npy."
        )
    return max(1, min((memory - BASE_BYTES) // thread_bytes, os.cpu_count() or 1))


class DuckTable(Table):
    """`source` is a FROM clause whose columns are c0, c1, ..., of these SQL `types`."""

    source: str
    types: list[str]
    threads: int
    decimal_comma = False

    def scan(self, numbers: Sequence[Numbers], texts: Sequence[int]) -> Iterator[Cells]:
        fields = [self._number(i) for group in numbers for i in group.columns]
        marked = [i for g in numbers if g.mark_text for i in g.columns if not self._is_numeric(i)]
        raw = {column: len(fields) + at for at, column in enumerate({*marked, *texts})}
        fields += [f"c{i}::VARCHAR" for i in raw]
        starts = np.cumsum([0, *(len(group.columns) for group in numbers)]).tolist()
        with connect(self.path, self.threads) as connection:
            query = connection.sql(self._select(fields))
            for batch in query.to_arrow_reader(batch_rows(starts[-1] + len(texts))):
                matrices = [_matrix(batch, *at, raw) for at in zip(starts, numbers, strict=False)]
                yield Cells(matrices, [batch.column(raw[i]) for i in texts])

    def cell(self, row: int, column: int) -> str:
        with connect(self.path) as connection:
            query = connection.sql(self._select([f"c{column}::VARCHAR"])).limit(1, offset=row)
            return query.fetchall()[0][0] or ""

    def _select(self, fields: list[str]) -> str:
        named = (f"{field} AS f{i}" for i, field in enumerate(fields))
        return f"SELECT {', '.join(named)} FROM {self.source}"

    def _is_numeric(self, column: int) -> bool:
        return bool(_NUMERIC.fullmatch(self.types[column]))

    def _number(self, column: int) -> str:
        if self._is_numeric(column):
            return f"c{column}::{'FLOAT' if self.types[column] in _FITS_FLOAT32 else 'DOUBLE'}"
        text = f"c{column}::VARCHAR"
        # Swapping the two marks makes a point among decimal commas an error, not a guess.
        digits = f"translate({text}, ',.', '.,')" if self.decimal_comma else text
        return f"try_cast({digits} AS DOUBLE)"
