"""Learning from a table's rows how to encode and store them."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dprox.data.store_writing import Batch
from dprox.data.tables.base import Table, listing
from dprox.data.tables.columns import Levels, find_kinds
from dprox.data.tables.encoding import Coded, Encoding
from dprox.data.tables.files import partitions
from dprox.data.tables.opening import open_table
from dprox.data.tables.precision import FLOAT32, FLOAT64, INT8, widen
from dprox.data.tables.problems import Problems
from dprox.data.tables.rows import Rows, inspect_rows, read_rows
from dprox.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The keywords of `convert`."""

    target: str
    weight: str | None
    drop: Sequence[str]
    categorical: Sequence[str]
    missing: str
    float32: bool


@dataclass(frozen=True)
class TablePlan:
    encoder: Encoding
    dtype: np.dtype[Any]

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def encoding(self) -> dict[str, Any]:
        return self.encoder.to_json()

    def encode(self, rows: Rows) -> Batch:
        vectors = (rows.y, rows.weights)
        y, weights = (v if v is None or v.dtype == object else v.astype(float) for v in vectors)
        return Batch(self.encoder.matrix(rows.numbers, rows.texts, self.dtype), y, weights)


class TableSchema:
    """The levels, means and precision of the rows added so far."""

    def __init__(self, files: list[Path], options: Options, memory: int) -> None:
        self.files, self.options, self.memory = files, options, memory
        self.wanted = [name for name in (options.target, options.weight) if name is not None]
        self.problems, self._checked = Problems(), False
        self.first = open_table(files[0], self.wanted, memory)
        for name in [*self.wanted, *options.drop, *options.categorical]:
            with self.problems.catching("absent", name):
                self.first.spelling(name)
        self.problems.check()
        declared = {self.first.spelling(name) for name in options.categorical}
        self.roles = self._assign_roles(declared)
        texts = [*self.roles.levels, *([self.roles.target] if self.roles.text_target else [])]
        self.levels = [Levels(str(name), name in declared) for name in texts]
        self.dtype, self.rows, self.dropped = INT8, 0, 0
        self.sums, self.counts = np.zeros((2, len(self.roles.numeric)))

    def read(self) -> Iterator[Rows]:
        for table in self._tables():
            if self._checked:
                yield from read_rows(table, self.roles)
            else:
                yield from inspect_rows(table, self.roles, self.problems)

    def add(self, rows: Rows) -> None:
        self.rows += len(rows.numbers)
        self.dropped += len(rows.kept) - len(rows.numbers)
        labels = [rows.target] if isinstance(rows.target, Coded) else []
        for levels, text in zip(self.levels, [*rows.texts, *labels], strict=True):
            levels.add(text, rows)
        if self.problems:
            return
        numbers = rows.numbers
        if self.roles.missing == "mean":
            present = ~np.isnan(numbers)
            numbers = np.where(present, numbers, 0)
            self.sums += numbers.sum(axis=0, dtype=float)
            self.counts += present.sum(axis=0)
        self.dtype = widen(self.dtype, numbers, self.options.float32)

    def version(self) -> Hashable:
        """Changes whenever `plan` would."""
        levels = [len(levels.counts) for levels in self.levels[: len(self.roles.levels)]]
        return self.dtype, *levels, self.rows if self.roles.missing == "mean" else None

    def plan(self) -> TablePlan:
        known = {levels.name: sorted(levels.counts) for levels in self.levels}
        encoder = replace(self.roles, levels={name: known[name] for name in self.roles.levels})
        dtype = self.dtype
        if self.roles.missing == "mean":
            means = self.sums / np.maximum(self.counts, 1)
            encoder = replace(encoder, means=means.tolist())
            if dtype != FLOAT64:
                dtype = widen(dtype, means[self.counts < self.rows], self.options.float32)
        return TablePlan(encoder, FLOAT32 if encoder.sparse and dtype == INT8 else dtype)

    def check(self) -> None:
        if not self.rows and not self.problems:
            raise InputError(f"{self.files[0]} has no rows without missing values.")
        for levels in self.levels:
            with self.problems.catching("no set of categories", levels.name):
                levels.check(str(self.files[0]))
        self.problems.check()
        self._checked = True

    def _assign_roles(self, declared: set[str]) -> Encoding:
        target, *weight = vectors = [self.first.spelling(name) for name in self.wanted]
        unused = {self.first.spelling(name) for name in self.options.drop}
        if unused.intersection(vectors) or target in weight:
            raise InputError("The target, the weight and the dropped columns must all differ.")
        labels = set(self.first.index_columns) - declared
        taken = unused.union(vectors, labels, self._shared_folders())
        features = [name for name in self.first.names if name not in taken]
        unknown = [name for name in [*features, target] if name not in declared]
        kinds = find_kinds(self._tables(), unknown)
        if target in kinds.empty:
            lack = "rows of data" if kinds.empty == set(unknown) else f"values of {target!r}"
            raise InputError(f"{self.files[0]} has no {lack}.")
        if empty := [name for name in features if name in kinds.empty]:
            logger.warning("Left out the columns without any value: %s.", listing(empty))
        features = [name for name in features if name not in kinds.empty]
        if not features:
            raise InputError(f"{self.files[0]} has no column left to use as a feature.")
        text = declared | kinds.text
        return Encoding(
            numeric=[name for name in features if name not in text],
            levels={name: [] for name in features if name in text},
            target=target,
            text_target=target in text,
            weight=weight[0] if weight else None,
            missing=self.options.missing,
            in_days=[name for name in unknown if name in kinds.in_days],
            decimal_comma=self.first.notation.decimal_comma,
        )

    def _shared_folders(self) -> list[str]:
        """A folder such as run=7 that holds all the files is their location, not a feature."""
        paths = [partitions(path) for path in self.files]
        return [key for key in self.first.folder_columns if len({p.get(key) for p in paths}) == 1]

    def _tables(self) -> Iterator[Table]:
        yield self.first
        comma = self.first.notation.decimal_comma
        for path in self.files[1:]:
            if any(name.endswith(".npy") for name in self.wanted):
                raise InputError("A target in its own .npy file goes with one matrix, not several.")
            with self.problems.catching("unreadable", str(path)):
                yield self._matching(
                    open_table(path, self.wanted, self.memory, expects_comma=comma)
                )

    def _matching(self, table: Table) -> Table:
        names = (name for name in table.names if name not in table.index_columns)
        if extra := [name for name in names if self.first.find(name) is None]:
            some = "a column" if len(extra) == 1 else "columns"
            raise InputError(
                f"{table.path} has {some} {listing(extra)} that {self.files[0]} lacks."
            )
        return table
