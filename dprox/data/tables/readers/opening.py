"""Opening files and data frames as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from dprox.data.foreign import is_dask, is_table, library, require_fixed_order
from dprox.data.remote.files import File
from dprox.data.tables.encoding import VERSION
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.finding.local import find_files
from dprox.data.tables.readers.base import Table
from dprox.data.tables.readers.frames import PandasTable, PolarsTable
from dprox.errors import InputError


def open_sources(
    X: Any, vectors: Mapping[str, Any], memory: int
) -> tuple[list[File | Table], dict[str, Any]]:
    """A frame, a location or a list of either; and the vectors, with rows that match theirs."""
    if is_table(X):
        table, vectors = _open_frame(X, vectors, memory)
        return [table], dict(vectors)
    if isinstance(X, list | tuple) and any(map(is_table, X)):
        return [each for part in X for each in open_sources(part, {}, memory)[0]], dict(vectors)
    return [*find_files(X)], dict(vectors)


def _open_frame(frame: Any, vectors: Mapping[str, Any], memory: int) -> tuple[Table, Any]:
    if is_dask(frame):
        from dprox.data.dask.internals import meta_of
        from dprox.data.dask.partitions import open_partitions

        partitions, vectors = open_partitions(frame, vectors, memory)
        return PandasTable(meta_of(frame), partitions), vectors
    if library(frame) == "pandas":
        return PandasTable(frame), vectors
    if any(hasattr(values, "__len__") or hasattr(values, "collect") for values in vectors.values()):
        require_fixed_order(frame, "X")
    return PolarsTable(frame), vectors


def open_table(
    source: File | Table,
    wanted: Sequence[str],
    memory: int,
    version: int = VERSION,
    expects_comma: bool = False,
) -> Table:
    """`wanted` names columns that the table should have; they tell a header from a title.

    `version` is that of the encoding whose rules for reading apply. `expects_comma` says that
    other files of the same data have decimal commas.
    """
    if isinstance(source, Table):
        return source
    # These load DuckDB, which a frame does not need.
    from dprox.data.tables.readers.delimited import TextTable
    from dprox.data.tables.readers.npy import NpyTable
    from dprox.data.tables.readers.parquet import ParquetTable

    match kind_of(source):
        case "text":
            return TextTable(source, wanted, memory, version, expects_comma)
        case "parquet":
            return ParquetTable(source, memory, version)
        case "npy":
            return NpyTable(source, [name for name in wanted if name.endswith(".npy")])
    raise InputError(f"{source} is a LIBSVM file, so it has no named columns.")
