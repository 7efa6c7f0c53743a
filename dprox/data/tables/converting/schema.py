"""Learning from a table's rows how to encode and store them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dprox.arrays import Array
from dprox.cores import core_count
from dprox.data.remote.files import File, fetched_ahead
from dprox.data.roles import Roles
from dprox.data.store.chunks import RowBatch
from dprox.data.tables.converting.columns import Levels
from dprox.data.tables.converting.outline import outline
from dprox.data.tables.converting.precision import FLOAT32, FLOAT64, INT8, widen
from dprox.data.tables.encoding import Encoding, part_name
from dprox.data.tables.finding.names import partitions
from dprox.data.tables.options import TableOptions
from dprox.data.tables.problems import TableProblems
from dprox.data.tables.readers.base import Table, batch_rows
from dprox.data.tables.readers.opening import open_table
from dprox.data.tables.rows import TableRows, inspect_rows, read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.errors import InputError
from dprox.messages import listing

_SEGMENT_BATCHES = 64


@dataclass(frozen=True)
class TablePlan:
    encoder: Encoding
    dtype: np.dtype[Any]
    target_dtype: np.dtype[Any] | None  # a frame's integers and booleans stay what they are

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def encoding(self) -> dict[str, Any]:
        return self.encoder.to_json()

    def encode(self, rows: TableRows) -> RowBatch:
        codes = self.encoder.codes(rows.texts, len(rows.numbers))
        y, *others = map(rows.vector, ("target", "weight", "offset", "folds", "groups"))
        if y is not None and self.target_dtype is not None:
            y = y.astype(self.target_dtype)
        fills = self.encoder.missing == "mean"
        numbers = self.encoder.filled(rows.numbers) if fills else rows.numbers
        return RowBatch(self.encoder.matrix(numbers, codes, self.dtype), y, *others)


class TableSchema:
    """The levels, means and precision of the rows added so far."""

    rows: int
    dropped: int
    dtype: np.dtype[Any]
    counts: Array  # of each numeric column's values
    sums: list[Array]  # for each segment of a table, so that any process rounds them alike
    row_range: range | None = None  # if only part of one Parquet file is read

    def __init__(
        self, sources: Sequence[File | Table], roles: Roles, options: TableOptions, memory: int
    ) -> None:
        self.sources, self.options, self.memory = sources, options, memory
        self.wanted = roles.role_columns or [*options.columns, *options.drop]
        self.problems, self._checked = TableProblems(), False
        self._first_is_open = True
        self.first = open_table(sources[0], self.wanted, memory)
        self.threads = core_count()  # that may read a file
        tables = self._tables(_first_then_fetched(sources))
        self.outline, declared, strings = outline(
            self.first, tables, roles, options, self._shared_folders()
        )
        self.levels = {
            name: Levels(name, name in declared, name in strings, options.min_count)
            for name in self.outline.levels
        }
        target, self.classes = str(self.outline.target), None
        if self.outline.text_target:
            self.classes = Levels(target, target in declared, target in strings)
        self.kept: list[Array] | None = None  # a list is given each batch's mask of kept rows
        self._start_counting()

    @property
    def segment_rows(self) -> int:
        """A file may be divided among processes at the multiples of this."""
        columns = len(self.outline.inputs) + len(self.outline.role_columns)
        return _SEGMENT_BATCHES * batch_rows(columns)

    def part(self, files: Sequence[File]) -> "TableSchema":
        """The same columns, with no rows yet, for reading these files in any process."""
        part = copy(self)
        part.sources, part._first_is_open, part.problems = files, False, TableProblems()
        part.levels = {name: levels.without_rows() for name, levels in self.levels.items()}
        part.classes = self.classes and self.classes.without_rows()
        part.kept = None if self.kept is None else []
        part._start_counting()
        return part

    def merge(self, later: "TableSchema") -> None:
        """As if the rows of that part had been added here."""
        self.problems.merge(later.problems)
        for name, levels in self.levels.items():
            levels.merge(later.levels[name])
        if self.classes and later.classes:
            self.classes.merge(later.classes)
        if self.kept is not None:
            self.kept += later.kept or []
        self.rows, self.dropped = self.rows + later.rows, self.dropped + later.dropped
        self.sums, self.counts = self.sums + later.sums, self.counts + later.counts
        self.dtype = np.promote_types(self.dtype, later.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_vocabularies": Vocabularies()}

    def _start_counting(self) -> None:
        self.dtype, self.rows, self.dropped = INT8, 0, 0
        self.sums, self.counts = [], np.zeros(len(self.outline.numeric))
        self._vocabularies = Vocabularies()

    def read(self) -> Iterator[TableRows]:
        if self.kept is not None:
            self.kept.clear()
        for table in self._tables(fetched_ahead(self.sources)):
            if self._checked:
                batches = read_rows(table, self.outline, self._vocabularies)
            else:
                batches = inspect_rows(table, self.outline, self._vocabularies, self.problems)
            for rows in batches:
                if self.kept is not None:
                    self.kept.append(rows.kept)
                yield rows

    def add(self, rows: TableRows) -> None:
        self.rows += len(rows.numbers)
        self.dropped += len(rows.kept) - len(rows.numbers)
        for name, levels in self.levels.items():
            levels.add(rows.texts[name], rows)
        if self.classes is not None:
            self.classes.add(rows.roles["target"], rows)  # type: ignore[arg-type]
        if self.problems:
            return
        numbers, present = rows.numbers, len(rows.numbers)
        if self.outline.missing == "mean":
            gaps = np.isnan(numbers)
            numbers, present = np.where(gaps, 0, numbers), present - gaps.sum(axis=0)
        if rows.start % self.segment_rows == 0:
            self.sums.append(np.zeros(len(self.counts)))
        with np.errstate(over="ignore", invalid="ignore"):
            self.sums[-1] += numbers.sum(axis=0, dtype=float)
        self.counts += present
        self.dtype = widen(self.dtype, numbers, self.options.float32)

    def version(self) -> Hashable:
        """Changes whenever `plan` would encode a row differently."""
        levels = [levels.version() for levels in self.levels.values()]
        return self.dtype, *levels, self.rows if self.outline.missing == "mean" else None

    def plan(self) -> TablePlan:
        with np.errstate(over="ignore", invalid="ignore"):
            draft, means = self.outline, sum(self.sums) / np.maximum(self.counts, 1)
        counts = {name: levels.pooled() for name, levels in self.levels.items()}
        parts = [part_name(name, part) for name, own in draft.date_parts.items() for part in own]
        for name in parts:  # such as the hour of plain dates
            if len(counts[name].keys() - {""}) < 2:
                del counts[name]
        encoder = replace(
            draft,
            levels={name: list(own) for name, own in counts.items()},
            shares={name: [n / self.rows for n in own.values()] for name, own in counts.items()},
            means=means.tolist() if np.isfinite(means).all() or draft.missing == "mean" else None,
        )
        dtype: np.dtype[Any] = self.dtype
        if draft.missing == "mean" and dtype != FLOAT64:
            dtype = widen(dtype, means[self.counts < self.rows], self.options.float32)
        if draft.pairs(texts=0):
            dtype = FLOAT32 if self.options.float32 else FLOAT64
        elif draft.pairs(texts=1) and dtype == INT8:
            dtype = FLOAT32
        is_single = len(draft.targets) == 1 and not draft.text_target
        exact = self.first.exact_type(draft.targets[0]) if is_single else None
        return TablePlan(
            encoder, dtype, exact if len(self.sources) == 1 or draft.booleans else None
        )

    def check(self) -> None:
        if not self.rows and not self.problems:
            raise InputError(f"{self.first.path} has no rows without missing values.")
        for levels in [*self.levels.values(), *filter(None, [self.classes])]:
            with self.problems.catching("no set of categories", levels.name):
                levels.check(str(self.first.path))
        self.problems.check()
        self._checked = True

    def _shared_folders(self) -> list[str]:
        """A folder such as run=7 that holds all the files is their location, not a feature."""
        paths = [partitions(path) for path in self.sources if not isinstance(path, Table)]
        return [key for key in self.first.folder_columns if len({p.get(key) for p in paths}) == 1]

    def _tables(self, sources: Iterable[File | Table]) -> Iterator[Table]:
        comma = self.first.notation.decimal_comma
        for position, source in enumerate(sources):
            if position == 0 and self._first_is_open:
                yield self.first
                continue
            if any(name.endswith(".npy") for name in self.wanted):
                raise InputError("A target in its own .npy file goes with one matrix, not several.")
            with self.problems.catching("unreadable", str(source)):
                table = open_table(source, self.wanted, self.memory, expects_comma=comma)
                table.threads = min(table.threads, self.threads)
                if self.row_range is not None:
                    cast(Any, table).restrict(self.row_range)
                yield self._matching(table)

    def _matching(self, table: Table) -> Table:
        names = (name for name in table.names if name not in table.index_columns)
        if extra := [name for name in names if self.first.find(name) is None]:
            some = "a column" if len(extra) == 1 else "columns"
            raise InputError(
                f"{table.path} has {some} {listing(extra)} that {self.first.path} lacks."
            )
        return table


def _first_then_fetched(sources: Sequence[File | Table]) -> Iterator[File | Table]:
    """The first table mostly shows every column's kind, and then no other is downloaded."""
    yield sources[0]
    yield from fetched_ahead(sources[1:])
