"""Parquet files."""

import os
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from dprox.data.remote.files import File
from dprox.data.tables.readers.days import is_temporal
from dprox.data.tables.readers.duck import VECTOR_ROWS, DuckTable, affordable_threads, connect
from dprox.data.text import tidy

_NUMBER_CELL_BYTES, _PAGE_BYTES = 16, 2**20
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_READER = "read_parquet(getvariable('path'), hive_partitioning = false)"
_ROW_NUMBER = "file_row_number"  # a column that DuckDB adds, unless the file has one of that name


class ParquetTable(DuckTable):
    """Names, durations and the pandas index come from the Arrow schema, which DuckDB ignores."""

    _filter = ""

    def __init__(self, path: File, memory: int, version: int) -> None:
        with connect(path, path) as connection:
            types = [str(kind) for kind in connection.sql(f"FROM {_READER}").types]
            with pq.ParquetFile(os.fspath(path)) as file:
                layout, schema = file.metadata, file.schema_arrow
        own = ["" if _PANDAS_INDEX.fullmatch(name) else tidy(name) for name in schema.names]
        super().__init__(path, own, types, version)
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index_columns = [tidy(name) for name in index if isinstance(name, str)]
        # Parquet keeps a dictionary only for text. pandas notes its other categories.
        noted = (schema.pandas_metadata or {}).get("columns", [])
        categories = [str(each["name"]) for each in noted if each["pandas_type"] == "categorical"]
        categories += [each.name for each in schema if pa.types.is_dictionary(each.type)]
        self._categories = list(map(tidy, categories))
        self.durations = {i: t for i, t in enumerate(schema.types) if pa.types.is_duration(t)}
        self.known_days = {*self.durations, *(i for i, t in enumerate(types) if is_temporal(t))}
        self.known_numeric = set(filter(self._is_numeric, _columns_with_values(layout, len(own))))
        self.threads = affordable_threads(path, _page_bytes(layout), memory)

    def categories(self) -> list[str]:
        return self._categories

    def strings(self, names: Sequence[str]) -> list[str]:
        own = (name for name in names if name not in self.folder_columns)
        return [name for name in own if self.types[self.names[name]] == "VARCHAR"]

    def restrict(self, rows: range) -> None:
        """Scan these rows only. DuckDB skips the other row groups. See `divisible_rows`."""
        self.first_row = rows.start
        self._filter = f"WHERE {_ROW_NUMBER} BETWEEN {rows.start} AND {rows.stop - 1}"

    def _source(self) -> str:
        return f"FROM {_READER} {self._filter}"


def divisible_rows(path: File) -> int:
    """The number of the file's rows if ranges of them can be read apart, and otherwise 0."""
    try:
        layout = pq.read_metadata(os.fspath(path))
    except (OSError, ValueError):  # It is another format, or reading it will report the damage.
        return 0
    names = layout.schema.to_arrow_schema().names
    return 0 if _ROW_NUMBER in map(str.lower, names) else int(layout.num_rows)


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
    cells = layout.num_columns * min(layout.num_rows, VECTOR_ROWS)
    return int(_PAGE_BYTES + pages + cells * _NUMBER_CELL_BYTES)
