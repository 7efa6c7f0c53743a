"""CSV and its relatives.

DuckDB reads them in its strict mode, since the lenient one drops surplus fields and lets an open
quote swallow rows. Strict mode also rejects some sound files, which are then read from a copy in
standard form.
"""

import re
import shutil
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

from dprox.data.remote.files import File
from dprox.data.scratch import writing_scratch
from dprox.data.tables.finding.formats import is_gzipped, open_bytes, open_text
from dprox.data.tables.finding.names import partitions
from dprox.data.tables.readers.base import PANDAS_INDEX, CellBatch, NumberColumns
from dprox.data.tables.readers.duck import VECTOR_ROWS, DuckTable, ReadError, affordable_threads
from dprox.data.tables.readers.header import MAX_LINE_BYTES, double_quotes, read_header
from dprox.data.text import tidy

_TEXT_CELL_BYTES = 32
_BLOCK = 2**20
_BLANK_LINE = re.compile(r"^[ \t]+$", re.MULTILINE)
_JOINED = "Rows joined at "


class TextTable(DuckTable):
    """Every field is read as text and cast afterwards, so no sample can decide a type."""

    def __init__(
        self, path: File, wanted: Sequence[str], memory: int, version: int, expects_comma: bool
    ) -> None:
        self.header = header = read_header(path, wanted, partitions(path), expects_comma)
        self._columns = [f"c{i}" for i in range(len(header.cells))]
        super().__init__(path, header.cells, ["VARCHAR"] * len(header.cells), version)
        self.notation = header.notation
        self.index_columns = [name for name in header.cells if name.startswith(PANDAS_INDEX)]
        vectors = len(header.cells) * VECTOR_ROWS * _TEXT_CELL_BYTES
        self.threads = affordable_threads(path, 12 * MAX_LINE_BYTES + vectors, memory)
        self._quoting, self._settled = True, False
        self._ragged: str | None = None
        self._may_join: list[str] = []  # the columns that are tested for stray quotes
        if fault := self._wrong_start():
            self._standardize(fault)

    def scan(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        try:
            for cells in super().scan(numbers, texts, start):
                start += len(cells.numbers[0] if numbers else cells.texts[0])
                yield cells
        except ReadError as error:
            self._standardize(str(error))
            yield from super().scan(numbers, texts, start)
        if self._ragged is not None:
            raise ReadError(self._ragged)

    def scan_verified(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        # A cell of joined rows is no number, so only the other columns need the test.
        cast = {column for group in numbers for column in group.columns}
        self._may_join = [name for at, name in enumerate(self._columns) if at not in cast]
        stop = Event()
        with ThreadPoolExecutor(1) as checker:
            checksum = checker.submit(_verify_checksum, self.file, stop)
            try:
                yield from self.scan(numbers, texts, start)
                checksum.result()
            finally:
                stop.set()

    def _source(self) -> str:
        """Rows of separators alone are left out."""
        listed = ", ".join(self._columns)
        filled = f"coalesce({listed}) IS NOT NULL"
        if self._bare_na_is_missing:
            filled = f"CASE WHEN c0 = '' THEN concat({listed}) != '' ELSE true END"
        checks = map(self._not_joined, self._may_join)
        return f"{self._reader(self.header.titles + 1)} WHERE {' AND '.join([filled, *checks])}"

    @property
    def _bare_na_is_missing(self) -> bool:
        """R quotes the header and all real text, so its bare NA cannot be Namibia."""
        return self.header.quoted and self.version > 1

    def _reader(self, skip: int) -> str:
        quote = '"' if self._quoting else ""
        nulls = "nullstr = 'NA', allow_quoted_nulls = false," if self._bare_na_is_missing else ""
        fields = "*" if self._quoting else ", ".join(map(_unquoted, self._columns))
        return f"""SELECT {fields} FROM read_csv(
            getvariable('path'), auto_detect = false, header = false, skip = {skip},
            columns = {dict.fromkeys(self._columns, "VARCHAR")}, hive_partitioning = false,
            delim = '{self.header.delimiter}', quote = '{quote}', escape = '{quote}', {nulls}
            compression = '{"gzip" if is_gzipped(self.file) else "none"}',
            ignore_errors = {self._ragged is not None},
            max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}
        )"""

    def _not_joined(self, cell: str) -> str:
        """Two stray quotes make one cell of the lines between them, with all their separators."""
        delimiter, per_row = self.header.delimiter, max(len(self._columns) - 1, 1)
        delimiters, breaks = (
            f"(strlen({cell}) - strlen(replace({cell}, '{each}', '')))"
            for each in (delimiter, "\n")
        )
        # Prose has commas too, but follows them with a space.
        exact = f"{delimiters} = {per_row} * {breaks} AND NOT contains({cell}, '{delimiter} ')"
        joined = f"{delimiters} >= {per_row}" if delimiter == "\t" else exact
        fail = f"error('{_JOINED}' || left(split_part({cell}, '\n', 1), 40))"
        return f"""CASE WHEN contains({cell}, '\n')
            THEN CASE WHEN {joined} THEN {fail} ELSE true END ELSE true END"""

    def _wrong_start(self) -> str | None:
        """Had DuckDB another idea of where the titles or the header end, it would lose rows."""
        titles, cells = self.header.titles, self.header.cells
        if not titles and not any('"' in name for name in cells):
            return None
        with suppress(ReadError), self._connect() as connection:
            first = connection.sql(f"{self._reader(titles)} LIMIT 1").fetchall()
            if [tidy(cell or "") for row in first for cell in row] == cells:
                return None
        if titles:
            return f"{self.path}: remove the lines above the header; they are ambiguous."
        return f"{self.path}: a quotation mark in the header is misplaced or never closed."

    def _standardize(self, error: str) -> None:
        """Go on with a copy that has one kind of line ending and no lines of spaces.

        Its quotes are those of RFC 4180, or else Spark's, or else, as TSV allows, plain text.
        The three agree on the rows that were read before the `error`.
        """
        if self._settled:
            raise ReadError(error)
        with writing_scratch() as parent:
            folder = mkdtemp(prefix="dprox-", dir=parent)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._settled, self.file = True, Path(folder, "copy")
        self._may_join = self._columns
        has_escapes = _copy(self.path, self.file, unescape=False)
        if (fault := self._fault()) is None:
            return
        if has_escapes:
            _copy(self.path, self.file, unescape=True)
            if self._fault() is None:
                return
            _copy(self.path, self.file, unescape=False)
        if self.header.delimiter == "\t":
            self._quoting = False
            if self._fault() is None:
                return
            self._quoting = True
        if "but this line has" not in fault:
            raise ReadError(fault)
        self._ragged = fault  # The other lines are still read, to report their problems too.
        if self._wrong_start():
            raise ReadError(fault)

    def _fault(self) -> str | None:
        try:
            with self._connect(self.threads) as connection:
                counts = ", ".join(f"count({column})" for column in self._columns)
                connection.sql(f"SELECT {counts} FROM ({self._source()})").fetchall()
        except ReadError as error:
            return str(error)
        return self._wrong_start()

    def _cause(self, message: str) -> str:
        """One line in place of DuckDB's many, which advise options that the user cannot set."""
        line = re.search(r"CSV Error on Line: (\d+)", message)
        place = f", line {line[1]}" if line else ""
        if fields := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            amount = "more" if int(fields[2]) > int(fields[1]) else fields[2]
            return f"{place}: the header has {fields[1]} fields, but this line has {amount}."
        if "unterminated quote" in message:
            return f"{place}: a quotation mark is misplaced or never closed."
        if joined := re.search(f"{_JOINED}(.*)", message):
            return f": a stray quotation mark before {joined[1]!r} joins several rows. Remove it."
        return place + super()._cause(message)


def _unquoted(cell: str) -> str:
    """Where quotes are plain text, a pair around a whole cell is still taken off."""
    return f"""CASE WHEN regexp_full_match({cell}, '"([^"]|"")*"')
        THEN replace({cell}[2:-2], '""', '"') ELSE {cell} END AS {cell}"""


def _copy(path: File, copy: Path, unescape: bool) -> bool:
    """Keeps the lines' numbers. Returns whether a backslash precedes a quote anywhere."""
    has_escapes = False
    with (
        open_text(path, newline=None) as file,
        writing_scratch(),
        open(copy, "w", encoding="utf-8") as out,
    ):
        while block := file.read(_BLOCK) + file.readline(MAX_LINE_BYTES):
            has_escapes |= '\\"' in block
            out.write(_BLANK_LINE.sub("", double_quotes(block) if unescape else block))
    return has_escapes


def _verify_checksum(path: File, stop: Event) -> None:
    """DuckDB does not, so a second thread unpacks the file alongside it."""
    if is_gzipped(path):
        with open_bytes(path) as file:
            while not stop.is_set() and file.read(_BLOCK):
                pass
