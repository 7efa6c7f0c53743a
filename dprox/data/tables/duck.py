"""Delimited text and Parquet, streamed by DuckDB.

No text of the user's enters a query: paths are bound variables, and columns go by position.
"""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.tables.base import MISSING_MARKS, Cells, Numbers, Table, batch_rows, tidy
from dprox.data.tables.files import is_gzipped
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
_FITS_FLOAT32 = ("FLOAT", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Shared, since starting one costs more than reading a small file."""
    return duckdb.connect(config=_CONFIG)


@contextmanager
def _connect(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with _database().cursor() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET VARIABLE path = ?", [glob.escape(str(path.absolute()))])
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


def _matrix(batch: pa.RecordBatch, start: int, count: int) -> Array:
    if not count:
        return np.empty((batch.num_rows, 0), np.float32)
    return batch.select(range(start, start + count)).to_tensor(null_to_nan=True).to_numpy()


class _DuckTable(Table):
    """`source` is a FROM clause whose columns are c0, c1, ..., of these SQL `types`."""

    source: str
    types: list[str]
    decimal_comma = False

    def scan(self, numbers: Sequence[Numbers], texts: Sequence[int]) -> Iterator[Cells]:
        fields = [self._number(i, group.mark_text) for group in numbers for i in group.columns]
        fields += [f"c{i}::VARCHAR" for i in texts]
        counts = [len(group.columns) for group in numbers]
        starts = np.cumsum([0, *counts]).tolist()
        with _connect(self.path) as connection:
            query = connection.sql(self._select(fields))
            for batch in query.to_arrow_reader(batch_rows(len(fields))):
                matrices = [_matrix(batch, *span) for span in zip(starts, counts, strict=False)]
                yield Cells(matrices, [batch.column(i) for i in range(starts[-1], len(fields))])

    def cell(self, row: int, column: int) -> str:
        with _connect(self.path) as connection:
            query = connection.sql(self._select([f"c{column}::VARCHAR"])).limit(1, offset=row)
            return query.fetchall()[0][0] or ""

    def _select(self, fields: list[str]) -> str:
        named = (f"{field} AS f{i}" for i, field in enumerate(fields))
        return f"SELECT {', '.join(named)} FROM {self.source}"

    def _number(self, position: int, mark_text: bool) -> str:
        column, kind = f"c{position}", self.types[position]
        if kind in _FITS_FLOAT32:
            return f"{column}::FLOAT"
        if kind.startswith(("DOUBLE", "DECIMAL")) or kind.endswith(("INT", "INTEGER")):
            return f"{column}::DOUBLE"
        text = f"{column}::VARCHAR"
        # Swapping the two marks makes a point among decimal commas an error, not a guess.
        digits = f"translate({text}, ',.', '.,')" if self.decimal_comma else text
        number = f"try_cast({digits} AS DOUBLE)"
        if not mark_text:
            return number
        is_text = f"lower(trim({text})) NOT IN {MISSING_MARKS}"
        return f"coalesce({number}, CASE WHEN {is_text} THEN 'inf'::DOUBLE END)"


class TextTable(_DuckTable):
    """Every field is read as text and cast afterwards, so no sample can decide a type."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        header = read_header(path, wanted)
        super().__init__(path, header.names)
        self.types, self.decimal_comma = ["VARCHAR"] * len(header.cells), header.decimal_comma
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
    """Folders named key=value are columns too, as Spark and Arrow write them."""

    def __init__(self, path: Path) -> None:
        reader = "read_parquet(getvariable('path'), hive_types_autocast = false)"
        with _connect(path) as connection:
            relation = connection.sql(f"FROM {reader}")
            names, self.types = relation.columns, [str(kind) for kind in relation.types]
        kept = {tidy(name): i for i, name in enumerate(names) if not _PANDAS_INDEX.fullmatch(name)}
        super().__init__(path, kept)
        self.source = f"{reader} AS t({', '.join(f'c{i}' for i in range(len(names)))})"
