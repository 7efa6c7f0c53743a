"""A table's rows, checked: no stray text, no infinity, and missing values only as allowed."""

from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import blake2b
from operator import not_
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.tables.derived import add_derived
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.problems import TableProblems
from dprox.data.tables.readers.arrow_cells import distinct
from dprox.data.tables.readers.base import CellBatch, NumberColumns, Table
from dprox.data.tables.readers.notation import is_ambiguous
from dprox.data.tables.vocabulary import MOST_LABELS, TextColumn, Vocabularies
from dprox.data.text import MISSING_WORDS, tidy

_BOOLEANS = {"true": "True", "false": "False"}


class TableRows(NamedTuple):
    """The rows of a batch that are kept."""

    numbers: Array
    texts: dict[str, TextColumn]
    roles: dict[str, Array | TextColumn]
    copied: list[Any]  # Arrow arrays, with each row of the batch
    kept: Array  # for each row of the batch
    table: Table
    start: int  # the batch's first row in the table

    def vector(self, role: str) -> Array | None:
        values = self.roles.get(role)
        if isinstance(values, TextColumn):
            return values.map(_group_number) if role == "groups" else values.decode()
        return None if values is None else values.astype(np.float64)

    def place(self, row: int, name: str) -> str:
        return self.table.place(self.start + int(np.flatnonzero(self.kept)[row]), name)


def read_rows(
    table: Table,
    encoding: Encoding,
    vocabularies: Vocabularies,
    *,
    training: bool = True,
    copy: Sequence[str] = (),
) -> Iterator[TableRows]:
    """Outside `training` a row may lack its target, which then is NaN or empty text.

    `copy` names columns whose cells are wanted as they are.
    """
    problems = TableProblems()
    for rows in inspect_rows(table, encoding, vocabularies, problems, training, copy):
        if not problems:
            yield rows
    problems.check()


def inspect_rows(
    table: Table,
    encoding: Encoding,
    vocabularies: Vocabularies,
    problems: TableProblems,
    training: bool = True,
    copy: Sequence[str] = (),
) -> Iterator[TableRows]:
    """All rows, faulty or not. Their faults are added to `problems`."""
    with problems.catching("unreadable", str(table.path)):
        yield from _RowChecker(table, encoding, vocabularies, problems, training, copy).read()


def stray_text(place: str, cell: str, expected: str = "a plain number") -> str:
    return (
        f"{place}: {_not_a(expected, cell)}. Correct it, --drop the column, "
        "or name it with --categorical."
    )


def _not_a(expected: str, cell: str) -> str:
    doubt = ", as its mark may separate decimals or thousands" if is_ambiguous(cell) else ""
    return f"{cell[:40]!r} is not {expected}{doubt}"


def _level(value: Any) -> str:
    text = "" if value is None or value != value else tidy(str(value))
    return _BOOLEANS.get(text.lower(), text)


def _label(value: Any) -> str:
    """Among features "NA" may be a real level, but it must not become a class or a fold."""
    level = _level(value)
    return "" if level.lower() in MISSING_WORDS else level


def _group_number(label: str) -> int:
    """An integer as it is, and other text as a hash: there may be too many groups to list."""
    digits = label.removesuffix(".0")
    if len(digits) < 19 and digits.removeprefix("-").isdecimal() and str(int(digits)) == digits:
        return int(digits)
    return int.from_bytes(blake2b(label.encode(), digest_size=8).digest()) >> 1


def _keep(column: Any, kept: Array) -> Any:
    return (
        column._replace(codes=column.codes[kept])
        if isinstance(column, TextColumn)
        else column[kept]
    )


class _RowChecker:
    def __init__(
        self,
        table: Table,
        encoding: Encoding,
        vocabularies: Vocabularies,
        problems: TableProblems,
        training: bool,
        copy: Sequence[str],
    ) -> None:
        self.table, self.encoding, self.vocabularies = table, encoding, vocabularies
        self.problems, self.training, self.copy = problems, training, copy
        self.start = table.first_row
        named = encoding.by_role
        as_text = ["folds", "groups", *(["target"] if encoding.text_target else [])]
        self.labels = {role: named.pop(role) for role in as_text if role in named}
        self.vectors = {role: [n] if isinstance(n, str) else n for role, n in named.items()}
        self.label_codes = Vocabularies(MOST_LABELS)
        self.allows_gaps = encoding.missing != "refuse"

    def read(self) -> Iterator[TableRows]:
        # Telling stray text from a gap costs time, so it waits until there is either.
        if not self.allows_gaps:
            for cells in self._scan(mark_text=False):
                if not np.isfinite(cells.numbers[0]).all():
                    break
                yield self._check(cells, marked=False)
            else:
                return
        yield from map(self._check, self._scan(mark_text=True))

    def _scan(self, mark_text: bool) -> Iterator[CellBatch]:
        positions, encoding = self.table.positions, self.encoding
        groups = []
        for at, names in enumerate([encoding.numeric, *self.vectors.values()]):
            columns = dict(zip(names, positions(names), strict=True))
            kinds = encoding.in_days, encoding.booleans
            in_days, booleans = ({columns[n] for n in kind if n in columns} for kind in kinds)
            groups.append(
                NumberColumns([*columns.values()], mark_text or at > 0, in_days, booleans)
            )
        others = [positions([name])[0] for name in [*self.labels.values(), *self.copy]]
        return self.table.scan_verified(groups, [*positions(encoding.texts), *others], self.start)

    def _check(self, cells: CellBatch, marked: bool = True) -> TableRows:
        (numbers, *vectors), columns = cells.numbers, iter(cells.texts)
        code = self.vocabularies.code
        texts = {name: code(name, *distinct(next(columns)), _level) for name in self.encoding.texts}
        roles: dict[str, Any] = {
            role: self.label_codes.code(role, *distinct(next(columns)), _label)
            for role in self.labels
        }
        roles |= dict(zip(self.vectors, vectors, strict=True))
        lost = self._lacking_features(numbers, texts, marked)
        for role, values in roles.items():
            lost |= self._lacking(role, values)
        roles |= {role: roles[role][:, 0] for role, n in self.vectors.items() if len(n) == 1}
        add_derived(self.encoding, numbers, texts, self.vocabularies)
        kept, start = ~lost, self.start
        self.start += len(kept)
        if lost.any():
            numbers = numbers[kept]
            texts, roles = ({k: _keep(v, kept) for k, v in each.items()} for each in (texts, roles))
        return TableRows(numbers, texts, roles, list(columns), kept, self.table, start)

    def _lacking_features(
        self, numbers: Array, texts: dict[str, TextColumn], marked: bool
    ) -> Array:
        lacking = np.zeros(len(numbers), bool)
        if marked:  # Otherwise `read` has seen that every number is finite.
            lacking = self._gaps(numbers, self.encoding.numeric, self.allows_gaps)
        for name, text in texts.items():
            lacking |= self._text_gaps(text, name, self.allows_gaps)
        return lacking & (self.encoding.missing == "drop")

    def _lacking(self, role: str, values: Any) -> Array:
        """The rows that cannot be used for want of this role's value."""
        needed = self.training or role == "offset"
        allowed = self.allows_gaps or not needed
        if role in self.labels:
            return self._text_gaps(values, self.labels[role], allowed) & needed
        if role == "weight":
            self._report("negative", values < 0, self.vectors[role])
        return self._gaps(values, self.vectors[role], allowed) & needed

    def _gaps(self, numbers: Array, names: list[str], allowed: bool) -> Array:
        finite = np.isfinite(numbers)
        if finite.all():
            return np.zeros(len(numbers), bool)
        self._report("not numbers", np.isinf(numbers), names)
        if not allowed:
            self._report("missing values", np.isnan(numbers), names)
        return np.asarray(~finite.all(axis=1))

    def _text_gaps(self, text: TextColumn, name: str, allowed: bool) -> Array:
        if not text.vocabulary.has_gap:
            return np.zeros(len(text.codes), bool)
        empty = text.map(not_)
        if not allowed:
            self._report("missing values", empty[:, None], [name])
        return empty

    def _report(self, kind: str, faults: Array, names: list[str]) -> None:
        for column in np.flatnonzero(faults.any(axis=0)):
            row, name = self.start + int(faults[:, column].argmax()), names[column]
            self.problems.add(kind, name, partial(self._describe, kind, row, name))

    def _describe(self, kind: str, row: int, name: str) -> str:
        place = self.table.place(row, name)
        if kind == "negative":
            return f"{place}: a weight must not be negative."
        if kind == "missing values":
            remedy = "Use" if self.training else "Fill it, or predict with"
            return f"{place}: the value is missing. {remedy} --missing drop or mean."
        cell = self.table.cell(row, self.table.positions([name])[0]).strip()
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return f"{place}: the value is infinite."
        expected = (
            "an ISO date or a duration" if name in self.encoding.in_days else "a plain number"
        )
        encoding = self.encoding
        if self.training and name in (*encoding.numeric, encoding.target):
            return stray_text(place, cell, expected)
        if self.training and name in encoding.more_targets:
            rule = "An event is 1 and 0, or true and false. Several targets must all be numbers"
            return f"{place}: {_not_a(expected, cell)}. {rule}."
        return f"{place}: {_not_a(expected, cell)}."
