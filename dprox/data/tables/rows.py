"""A table's rows, checked: no stray text, no infinity, and missing values only as allowed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.tables.base import MISSING_MARKS, Cells, Numbers, Table, tidy
from dprox.data.tables.encoding import Coded, Encoding
from dprox.errors import InputError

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
    reader = _Reader(table, encoding, training)
    for cells in table.scan(reader.groups, table.positions(reader.text_names)):
        yield reader.check(cells)


def stray_text(place: str, cell: str) -> InputError:
    return InputError(
        f"{place}: {cell[:40]!r} is not a plain number. Correct it, --drop the column, "
        "or name it with --categorical."
    )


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
    def __init__(self, table: Table, encoding: Encoding, training: bool) -> None:
        self.table, self.encoding, self.training, self.start = table, encoding, training, 0
        target = [] if encoding.target is None else [encoding.target]
        weight = [] if encoding.weight is None else [encoding.weight]
        self.text_names = [*encoding.levels, *(target if encoding.text_target else [])]
        self.vector_names = [*([] if encoding.text_target else target), *weight]
        # Where every gap is refused, one look at the first gap tells whether it is stray text.
        self.groups = [
            Numbers(table.positions(encoding.numeric), mark_text=encoding.missing != "refuse"),
            Numbers(table.positions(self.vector_names)),
        ]

    def check(self, cells: Cells) -> Rows:
        numbers, vectors = cells.numbers
        # Among features "NA" may be a real level, but it must not become a class.
        texts = [_code(column, ()) for column in cells.texts[: len(self.encoding.levels)]]
        labels = _code(cells.texts[-1], MISSING_MARKS) if self.encoding.text_target else None
        lost = self._lacking_features(numbers, texts) | self._lacking_target(vectors, labels)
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

    def _lacking_features(self, numbers: Array, texts: list[Coded]) -> Array:
        lacking = self._gaps(numbers, self.encoding.numeric, self.encoding.missing != "refuse")
        for name, text in zip(self.encoding.levels, texts, strict=True):
            lacking |= self._text_gaps(text, name, self.encoding.missing != "refuse")
        return lacking & (self.encoding.missing == "drop")

    def _lacking_target(self, vectors: Array, labels: Coded | None) -> Array:
        allowed = self.encoding.missing != "refuse" or not self.training
        lacking = self._gaps(vectors, self.vector_names, allowed)
        if labels is not None:
            lacking |= self._text_gaps(labels, self.text_names[-1], allowed)
        if self.encoding.weight is not None and (negative := vectors[:, -1] < 0).any():
            place = self.table.place(self.start + int(negative.argmax()), self.encoding.weight)
            raise InputError(f"{place}: a weight must not be negative.")
        return lacking & self.training

    def _gaps(self, numbers: Array, names: list[str], allowed: bool) -> Array:
        finite = np.isfinite(numbers)
        if finite.all():
            return np.zeros(len(numbers), bool)
        faults = np.isinf(numbers) if allowed else ~finite
        if faults.any():
            row, column = divmod(int(faults.argmax()), len(names))
            raise self._fault(row, names[column])
        return np.asarray(~finite.all(axis=1))

    def _text_gaps(self, text: Coded, name: str, allowed: bool) -> Array:
        empty = _empty(text)
        if not allowed and empty.any():
            raise self._fault(int(empty.argmax()), name)
        return empty

    def _fault(self, row: int, name: str) -> InputError:
        place = self.table.place(self.start + row, name)
        cell = self.table.cell(self.start + row, self.table.positions([name])[0]).strip()
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return InputError(f"{place}: the value is infinite.")
        if cell.lower() not in MISSING_MARKS:
            fault = f"{place}: {cell[:40]!r} is not a plain number."
            return stray_text(place, cell) if self.training else InputError(fault)
        remedy = "Use" if self.training else "Fill it, or fit with"
        return InputError(f"{place}: the value is missing. {remedy} --missing drop or mean.")
