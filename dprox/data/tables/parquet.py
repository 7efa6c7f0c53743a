"""Parquet files."""

import re
from pathlib import Path

import pyarrow.parquet as pq

from dprox.data.tables.base import by_name, tidy
from dprox.data.tables.duck import VECTOR_ROWS, DuckTable, affordable_threads, connect
from dprox.data.tables.files import partitions

_NUMBER_CELL_BYTES, _PAGE_BYTES = 16, 2**20
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetTable(DuckTable):
    """Folders named key=value are columns too, unless the file has one of that name."""

    def __init__(self, path: Path, memory: int) -> None:
        reader = "read_parquet(getvariable('path'), hive_partitioning = false)"
        with connect(path) as connection:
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
        self.threads = affordable_threads(path, _page_bytes(layout), memory)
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
    cells = layout.num_columns * min(layout.num_rows, VECTOR_ROWS)
    return int(_PAGE_BYTES + pages + cells * _NUMBER_CELL_BYTES)
