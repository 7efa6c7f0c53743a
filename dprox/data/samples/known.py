"""The samples of a dataset, and the columns that can be looked up for them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.samples.tables import SampleTable, first_line
from dprox.data.text import find_name
from dprox.errors import InputError

_SUFFIXES = (".pheno", ".pheno.txt", ".phe")


class Fields(NamedTuple):
    """A column as text, with an entry for each sample."""

    text: Array
    column: str
    name: str  # for messages
    lookups: list[str]  # what to ask other data for to get this column, the best first


@dataclass(frozen=True)
class Samples:
    """A table is matched to all the stored samples, since it may go by their order."""

    stored_ids: Array  # a row for each: its identifier, after its family's if there is one
    path: str | None = None  # of the file that lists them
    own: Mapping[str, Array] = field(default_factory=dict)  # other columns of that file
    phenotype: str | None = None  # the one of those that is the target by default
    prefix: str | None = None  # of a phenotype table that may lie beside the data
    rows: Array | None = None  # if only some are kept
    _tables: dict[str, SampleTable] = field(default_factory=dict, repr=False)

    @classmethod
    def unidentified(cls, count: int) -> "Samples":
        return cls(np.empty((count, 0), str))

    @property
    def identified(self) -> bool:
        return self.stored_ids.shape[1] > 0

    @property
    def ids(self) -> Array:
        return self._kept(self.stored_ids)

    def subset(self, rows: Array) -> "Samples":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def table(self, path: str) -> SampleTable:
        """Each is read once, however many columns and subsets use it."""
        if path not in self._tables:
            ids = self.stored_ids
            if not self.identified:  # They match no row, so the table has to go by its order.
                ids = np.strings.add("row ", np.arange(len(ids)).astype(str))[:, None]
            self._tables[path] = SampleTable(path, ids)
        return self._tables[path]

    def fields(self, wanted: str) -> Fields:
        """FILE:COLUMN, or a column of the samples' own file or of the table beside it."""
        path, column = file_and_column(wanted)
        if path is None and (own := find_name(wanted, list(self.own))) is not None:
            return Fields(self._kept(self.own[own]), own, f"column {own!r} of {self.path}", [own])
        table = self.table(path or self._beside(wanted))
        # Other samples can be looked up in this table only if it has identifiers, and in another
        # table only if the column has a name.
        lookups = [wanted] * table.has_ids + [column] * table.has_header if path else [wanted]
        name = f"column {column!r} of {table.path}"
        return Fields(self._kept(table.column(column)), column, name, lookups)

    def _beside(self, wanted: str) -> str:
        beside = [] if self.prefix is None else [self.prefix + suffix for suffix in _SUFFIXES]
        if found := next(filter(os.path.isfile, beside), None):
            return found
        path, _, column = wanted.rpartition(":")
        table = f" {path or beside[0]}" if path or beside else ""
        raise InputError(
            f"there is no phenotype table{table} to take {column!r} from: name it as FILE:COLUMN"
        )

    def _kept(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]


def each_column(wanted: str) -> list[str]:
    """FILE:A,B as FILE:A and FILE:B, unless a column's own name holds the comma."""
    path, columns = file_and_column(wanted)
    if path is None or "," not in columns or find_name(columns, first_line(path)):
        return [wanted]
    return [f"{path}:{column.strip()}" for column in columns.split(",")]


def file_and_column(wanted: str) -> tuple[str | None, str]:
    """No file, unless one exists: a column's own name may hold a colon."""
    path, _, column = wanted.rpartition(":")
    path = os.path.expanduser(path)
    return (path, column) if os.path.isfile(path) else (None, wanted)
