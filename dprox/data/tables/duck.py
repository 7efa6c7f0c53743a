"""Delimited text and Parquet, streamed by DuckDB.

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
import pyarrow.parquet as pq

from dprox.arrays import Array
from dprox.data.tables.base import MISSING_MARKS, Cells, Numbers, Table, batch_rows, by_name, tidy
from dprox.data.tables.files import is_gzipped, partitions
from dprox.data.tables.header import MAX_LINE_BYTES, Header, read_header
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
_VECTOR_ROWS, _TEXT_CELL_BYTES, _NUMBER_CELL_BYTES, _PAGE_BYTES = 2048, 32, 16, 2**20
_NUMERIC = re.compile(r"FLOAT|DOUBLE|DECIMAL\([\d, ]*\)|[A-Z]*INT|U?INTEGER")
_FITS_FLOAT32 = ("FLOAT", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@cache
def _database(threads: int) -> duckdb.DuckDBPyConnection:
    """Shared, since starting one costs more than reading a small file."""
    database = duckdb.connect(config=_CONFIG | {"threads": threads})
    database.execute("SET GLOBAL disable_parquet_prefetching = true")  # pages, not row groups
    return database


@contextmanager
def _connect(path: Path, threads: int = 1) -> Iterator[duckdb.DuckDBPyConnection]:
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


def _affordable_threads(path: Path, thread_bytes: int, memory: int) -> int:
    """The base is granted under any budget, so that a small budget can fit a narrow table."""
    if thread_bytes > max(memory - BASE_BYTES, BASE_BYTES):
        raise InputError(
            f"Reading the columns of {path} needs {(BASE_BYTES + thread_bytes) / 1e6:,.0f} MB but "
            f"memory is {memory / 1e6:,.0f} MB. Allow more memory, or save the data as .npy."
        )
    return max(1, min((memory - BASE_BYTES) // thread_bytes, os.cpu_count() or 1))


class _DuckTable(Table):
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
        with _connect(self.path, self.threads) as connection:
            query = connection.sql(self._select(fields))
            for batch in query.to_arrow_reader(batch_rows(starts[-1] + len(texts))):
                matrices = [_matrix(batch, *at, raw) for at in zip(starts, numbers, strict=False)]
                yield Cells(matrices, [batch.column(raw[i]) for i in texts])

    def cell(self, row: int, column: int) -> str:
        with _connect(self.path) as connection:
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


class TextTable(_DuckTable):
    """Every field is read as text and cast afterwards, so no sample can decide a type."""

    def __init__(self, path: Path, wanted: Sequence[str], memory: int) -> None:
        header = read_header(path, wanted)
        super().__init__(path, header.names)
        self.types, self.decimal_comma = ["VARCHAR"] * len(header.cells), header.decimal_comma
        vectors = len(header.cells) * _VECTOR_ROWS * _TEXT_CELL_BYTES
        self.threads = _affordable_threads(path, 12 * MAX_LINE_BYTES + vectors, memory)
        if header.titles:
            self._check_start(header)
        self.source = self._reader(header, skip=header.titles + 1)

    def _check_start(self, header: Header) -> None:
        """Had DuckDB another idea of where the titles end, it would lose rows."""
        with _connect(self.path) as connection:
            first = connection.sql(f"FROM {self._reader(header, header.titles)} LIMIT 1").fetchall()
        if [tidy(cell or "") for row in first for cell in row] != header.cells:
            raise InputError(f"{self.path}: remove the lines above the header; they are ambiguous.")

    def _reader(self, header: Header, skip: int) -> str:
        columns = [f"c{i}" for i in range(len(header.cells))]
        return f"""read_csv(
            getvariable('path'), auto_detect = false, header = false, skip = {skip},
            columns = {dict.fromkeys(columns, "VARCHAR")}, hive_partitioning = false,
            delim = '{header.delimiter}', quote = '"', escape = '"',
            compression = '{"gzip" if is_gzipped(self.path) else "none"}',
            max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}
        ) WHERE coalesce({", ".join(columns)}) IS NOT NULL"""


class ParquetTable(_DuckTable):
    """Folders named key=value are columns too, unless the file has one of that name."""

    def __init__(self, path: Path, memory: int) -> None:
        reader = "read_parquet(getvariable('path'), hive_partitioning = false)"
        with _connect(path) as connection:
            self.types = [str(kind) for kind in connection.sql(f"FROM {reader}").types]
            layout = pq.read_metadata(path)
            # DuckDB renames a column whose name differs from another's only in case.
            written = layout.schema.to_arrow_schema().names
        own = ["" if _PANDAS_INDEX.fullmatch(name) else tidy(name) for name in written]
        keys = ["" if key.casefold() in map(str.casefold, own) else key for key in partitions(path)]
        super().__init__(path, by_name(path, [*own, *keys]))
        self.types += ["VARCHAR"] * len(keys)
        self.folder_columns = keys
        self.known_numeric = set(filter(self._is_numeric, _columns_with_values(layout, len(own))))
        self.threads = _affordable_threads(path, _page_bytes(layout), memory)
        values = "".join(f", getvariable('folders')[{i + 1}]" for i in range(len(keys)))
        aliases = ", ".join(f"c{i}" for i in range(len(self.types)))
        self.source = f"(SELECT *{values} FROM {reader}) AS t({aliases})"


def _columns_with_values(layout: pq.FileMetaData, count: int) -> list[int]:
    """By the first row group's statistics. Nested columns would shift their numbers."""
    if not layout.num_row_groups or layout.num_columns != count:
        return []
    statistics = (chunk.statistics for chunk in map(layout.row_group(0).column, range(count)))
    return [column for column, each in enumerate(statistics) if each and each.has_min_max]


def _page_bytes(layout: pq.FileMetaData) -> int:
    """What a thread holds of a Parquet file: a page of each column, as stored and as decoded."""
    groups = (layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
    pages = min(max(groups, default=0), layout.num_columns * _PAGE_BYTES)
    cells = layout.num_columns * min(layout.num_rows, _VECTOR_ROWS)
    return int(_PAGE_BYTES + pages + cells * _NUMBER_CELL_BYTES)
