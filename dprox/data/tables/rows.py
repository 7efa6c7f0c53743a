"""A table's rows, checked: no stray text, no infinity, and missing values only as allowed."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.tables.base import MISSING_MARKS, Cells, Numbers, Table, tidy
from dprox.data.tables.encoding import Coded, Encoding
from dprox.data.tables.notation import is_ambiguous
from dprox.data.tables.problems import Problems

_BOOLEANS = {"true": "True", "false": "False"}


class Rows(NamedTuple):
    """The rows of a batch that are kept."""

    numbers: Array
    texts: list[Coded]
    target: Array | Coded | None
    weights: Array | None
    kept: Array  # for each row of the batch
    table: Table
    start: int  # the batch's first row in the table

    @property
    def y(self) -> Array | None:
        return self.target.decode() if isinstance(self.target, Coded) else self.target

    def place(self, row: int, name: str) -> str:
        return self.table.place(self.start + int(np.flatnonzero(self.kept)[row]), name)


def read_rows(table: Table, encoding: Encoding, *, training: bool = True) -> Iterator[Rows]:
    """Outside `training` a row may lack its target, which then is NaN or empty text."""
    problems = Problems()
    for rows in inspect_rows(table, encoding, problems, training):
        if not problems:
            yield rows
    problems.check()


def inspect_rows(
    table: Table, encoding: Encoding, problems: Problems, training: bool = True
) -> Iterator[Rows]:
    """All rows, faulty or not. Their faults are added to `problems`."""
    with problems.catching("unreadable", str(table.path)):
        yield from _Reader(table, encoding, training, problems).read()


def stray_text(place: str, cell: str, expected: str = "a plain number") -> str:
    return (
        f"{place}: {_not_a(expected, cell)}. Correct it, --drop the column, "
        "or name it with --categorical."
    )


def _not_a(expected: str, cell: str) -> str:
    doubt = ", as its mark may separate decimals or thousands" if is_ambiguous(cell) else ""
    return f"{cell[:40]!r} is not {expected}{doubt}"


def _code(column: Any, missing_marks: tuple[str, ...]) -> Coded:
    encoded = column.dictionary_encode(null_encoding="encode")
    levels = [tidy(level or "") for level in encoded.dictionary.to_pylist()]
    levels = ["" if text.lower() in missing_marks else text for text in levels]
    return Coded([_BOOLEANS.get(text.lower(), text) for text in levels], encoded.indices.to_numpy())


def _empty(text: Coded) -> Array:
    if "" not in text.levels:
        return np.zeros(len(text.codes), bool)
    return np.array([not level for level in text.levels])[text.codes]


def _keep(column: Any, kept: Array) -> Any:
    if column is None or kept.all():
        return column
    return Coded(column.levels, column.codes[kept]) if isinstance(column, Coded) else column[kept]


class _Reader:
    def __init__(
        self, table: Table, encoding: Encoding, training: bool, problems: Problems
    ) -> None:
        self.table, self.encoding, self.training, self.start = table, encoding, training, 0
        target = [] if encoding.target is None else [encoding.target]
        weight = [] if encoding.weight is None else [encoding.weight]
        self.text_names = [*encoding.levels, *(target if encoding.text_target else [])]
        self.vector_names = [*([] if encoding.text_target else target), *weight]
        self.problems = problems

    def read(self) -> Iterator[Rows]:
        # Telling stray text from a gap costs time, so it waits until there is either.
        if self.encoding.missing == "refuse":
            for cells in self._scan(mark_text=False):
                if not np.isfinite(cells.numbers[0]).all():
                    break
                yield self._check(cells, marked=False)
            else:
                return
        yield from map(self._check, self._scan(mark_text=True))

    def _scan(self, mark_text: bool) -> Iterator[Cells]:
        positions, numeric = self.table.positions, self.encoding.numeric
        used = {*numeric, *self.vector_names}
        in_days = set(positions([name for name in self.encoding.in_days if name in used]))
        groups = [
            Numbers(positions(numeric), mark_text, in_days),
            Numbers(positions(self.vector_names), True, in_days),
        ]
        return self.table.scan_verified(groups, positions(self.text_names), self.start)

    def _check(self, cells: Cells, marked: bool = True) -> Rows:
        numbers, vectors = cells.numbers
        # Among features "NA" may be a real level, but it must not become a class.
        texts = [_code(column, ()) for column in cells.texts[: len(self.encoding.levels)]]
        labels = _code(cells.texts[-1], MISSING_MARKS) if self.encoding.text_target else None
        lost = self._lacking_features(numbers, texts, marked) | self._lacking_target(
            vectors, labels
        )
        named: dict[str | None, Array] = dict(zip(self.vector_names, vectors.T, strict=True))
        kept, start = ~lost, self.start
        self.start += len(kept)
        return Rows(
            _keep(numbers, kept),
            [_keep(text, kept) for text in texts],
            _keep(labels or named.get(self.encoding.target), kept),
            _keep(named.get(self.encoding.weight), kept),
            kept,
            self.table,
            start,
        )

    def _lacking_features(self, numbers: Array, texts: list[Coded], marked: bool) -> Array:
        lacking = np.zeros(len(numbers), bool)
        if marked:  # Otherwise `read` has seen that every number is finite.
            lacking = self._gaps(numbers, self.encoding.numeric, self.encoding.missing != "refuse")
        for name, text in zip(self.encoding.levels, texts, strict=True):
            lacking |= self._text_gaps(text, name, self.encoding.missing != "refuse")
        return lacking & (self.encoding.missing == "drop")

    def _lacking_target(self, vectors: Array, labels: Coded | None) -> Array:
        allowed = self.encoding.missing != "refuse" or not self.training
        lacking = self._gaps(vectors, self.vector_names, allowed)
        if labels is not None:
            lacking |= self._text_gaps(labels, self.text_names[-1], allowed)
        if self.encoding.weight is not None:
            self._report("negative", vectors[:, -1:] < 0, [self.encoding.weight])
        return lacking & self.training

    def _gaps(self, numbers: Array, names: list[str], allowed: bool) -> Array:
        finite = np.isfinite(numbers)
        if finite.all():
            return np.zeros(len(numbers), bool)
        self._report("not numbers", np.isinf(numbers), names)
        if not allowed:
            self._report("missing values", np.isnan(numbers), names)
        return np.asarray(~finite.all(axis=1))

    def _text_gaps(self, text: Coded, name: str, allowed: bool) -> Array:
        empty = _empty(text)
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
            remedy = "Use" if self.training else "Fill it, or fit with"
            return f"{place}: the value is missing. {remedy} --missing drop or mean."
        cell = self.table.cell(row, self.table.positions([name])[0]).strip()
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return f"{place}: the value is infinite."
        expected = (
            "an ISO date or a duration" if name in self.encoding.in_days else "a plain number"
        )
        if self.training:
            return stray_text(place, cell, expected)
        return f"{place}: {_not_a(expected, cell)}."
