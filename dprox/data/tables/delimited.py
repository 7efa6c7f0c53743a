"""CSV and its relatives."""

from collections.abc import Sequence
from pathlib import Path

from dprox.data.tables.base import tidy
from dprox.data.tables.duck import VECTOR_ROWS, DuckTable, affordable_threads, connect
from dprox.data.tables.files import is_gzipped
from dprox.data.tables.header import MAX_LINE_BYTES, Header, read_header
from dprox.errors import InputError

_TEXT_CELL_BYTES = 32


class TextTable(DuckTable):
    """Every field is read as text and cast afterwards, so no sample can decide a type."""

    def __init__(self, path: Path, wanted: Sequence[str], memory: int) -> None:
        header = read_header(path, wanted)
        super().__init__(path, header.names)
        self.types, self.decimal_comma = ["VARCHAR"] * len(header.cells), header.decimal_comma
        vectors = len(header.cells) * VECTOR_ROWS * _TEXT_CELL_BYTES
        self.threads = affordable_threads(path, 12 * MAX_LINE_BYTES + vectors, memory)
        if header.titles:
            self._check_start(header)
        self.source = self._reader(header, skip=header.titles + 1)

    def _check_start(self, header: Header) -> None:
        """Had DuckDB another idea of where the titles end, it would lose rows."""
        with connect(self.path) as connection:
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
