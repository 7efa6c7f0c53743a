"""Opening a file as a table."""

from collections.abc import Sequence
from pathlib import Path

from dprox.data.tables.base import Table
from dprox.data.tables.delimited import TextTable
from dprox.data.tables.encoding import VERSION
from dprox.data.tables.formats import kind_of
from dprox.data.tables.npy import NpyTable
from dprox.data.tables.parquet import ParquetTable
from dprox.errors import InputError


def open_table(
    path: Path,
    wanted: Sequence[str],
    memory: int,
    version: int = VERSION,
    expects_comma: bool = False,
) -> Table:
    """`wanted` names columns that the table should have; they tell a header from a title.

    `version` is that of the encoding whose rules for reading apply. `expects_comma` says that
    other files of the same data have decimal commas.
    """
    match kind_of(path):
        case "text":
            return TextTable(path, wanted, memory, version, expects_comma)
        case "parquet":
            return ParquetTable(path, memory, version)
        case "npy":
            return NpyTable(path, [name for name in wanted if name.endswith(".npy")])
    raise InputError(f"{path} is a LIBSVM file, so it has no column {wanted[0]!r}.")
