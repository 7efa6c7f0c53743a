"""Telling columns of numbers, dates and text apart.

The first rows propose a kind for each column, and the whole table must then bear it out: a numeric
column may hold no text (see `rows`), and a text column must pass `Levels.check`.
"""

import logging
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.tables.encoding import OTHER
from dprox.data.tables.readers.arrow_cells import distinct
from dprox.data.tables.readers.base import NumberColumns, Table
from dprox.data.tables.readers.days import count_days
from dprox.data.tables.readers.notation import PLAIN_NUMBER
from dprox.data.tables.rows import TableRows, stray_text
from dprox.data.tables.vocabulary import TextColumn
from dprox.data.text import MISSING_WORDS
from dprox.errors import InputError

logger = logging.getLogger(__name__)

MAX_LEVELS = 1_000_000

_FORMATTED_NUMBER = re.compile(r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£¥)\s]*")
_CODE = re.compile(r"[a-fA-F]+|(?=.*\d)\w+")  # 01234, E880, or a hexadecimal name
_COUNT = re.compile(r"0|[1-9]\d*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_LOCAL_DATE = re.compile(
    rf"(?:{_WEEKDAY},? )?"
    rf"(\d\d?([/-])\d\d?\2(\d\d){{1,2}}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d|\d{{4}}-\d\d?-\d\d?"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} +\d\d?,? (\d{{4}}|\d\d:\d\d:\d\d)"
    rf"|\d{{8}}T\d{{4,6}}\S*)([ T,].*)?",
    re.IGNORECASE,
)


class Kinds(NamedTuple):
    """The columns that do not hold plain numbers."""

    text: set[str]
    in_days: set[str]
    empty: set[str]
    digits: dict[str, list[str]]  # the first values of those of type text that read as numbers


def find_kinds(tables: Iterable[Table], names: Sequence[str]) -> Kinds:
    """Each column is of the kind that most of its first values are."""
    kinds = Kinds(set(), set(), set(), {})
    undecided = list(names)
    for table in tables:
        pairs = zip(undecided, table.positions(undecided), strict=True)
        columns = [name for name, position in pairs if position not in table.known_numeric]
        undecided = _decide(table, columns, kinds) if columns else []
        others = {*undecided, *kinds.text, *kinds.in_days}
        if digits := table.strings([name for name in columns if name not in others]):
            first = next(table.scan([], table.positions(digits))).texts
            for name, cells in zip(digits, first, strict=True):
                kinds.digits[name] = list(filter(None, distinct(cells)[0]))
        if not undecided:
            break
    kinds.empty.update(undecided)
    return kinds


def _decide(table: Table, names: list[str], kinds: Kinds) -> list[str]:
    """Adds to `kinds`, and returns the columns that have no value in this table."""
    positions, undecided = table.positions(names), np.ones(len(names), bool)
    for cells in table.scan([NumberColumns(positions)], positions if table.has_text else []):
        numbers, others = (test(cells.numbers[0]).sum(0) for test in (np.isfinite, np.isinf))
        for at in np.flatnonzero(undecided & (others > numbers)):
            days = count_days(cells.texts[at]) if table.has_text else 0
            is_days = positions[at] in table.known_days or 2 * days >= numbers[at] + others[at]
            (kinds.in_days if is_days else kinds.text).add(names[at])
        undecided &= numbers + others == 0
        if not undecided.any():
            break
    return list(compress(names, undecided))


def find_codes(kinds: Kinds, names: list[str], has_types: bool) -> set[str]:
    """Of columns whose type is text, but which read as numbers, those that begin with codes only.

    Where a table `has_types` besides text, its author chose text for these. Where it has not,
    whole numbers are what they seem, unless they have a leading zero or a letter among them.
    """
    codes = set()
    for name in names:
        values = kinds.digits.get(name, [])
        is_meant = has_types or not all(map(_COUNT.fullmatch, values))
        if is_meant and values and all(map(_CODE.fullmatch, values)):
            codes.add(name)
    return codes


def _normalized(level: str) -> str:
    """A level without its case, letter width, spacing, control characters and final full stop."""
    text = unicodedata.normalize("NFKC", level).casefold()
    return "".join(filter(str.isprintable, text)).replace(" ", "").removesuffix(".") or level


class Levels:
    """The levels of one text column. A `declared` column is categorical whatever it holds.

    One that `is_string` has the type of text, and so may hold codes that look like numbers.
    """

    def __init__(self, name: str, declared: bool, is_string: bool, min_count: int = 1) -> None:
        self.name, self.declared, self.min_count = name, declared, min_count
        self.is_string = is_string
        self._numbers: dict[str, int] = {}
        self._counts: Array = np.zeros(0, np.int64)  # 0 for a level of dropped rows only
        self._first_text: tuple[str, str] | None = None
        self._spellings: dict[str, str] = {}
        self._alike: tuple[str, str] | None = None

    def add(self, text: TextColumn, rows: TableRows) -> None:
        if len(self._numbers) > MAX_LEVELS:
            return
        numbers = text.map(self._number)
        counts = np.bincount(numbers, minlength=len(self._numbers))
        is_new = counts > 0
        is_new[: len(self._counts)] &= self._counts == 0
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        if is_new.any() and not self.declared:
            places = np.flatnonzero(is_new[numbers])
            for row in np.sort(places[np.unique(numbers[places], return_index=True)[1]]).tolist():
                self._inspect(text.vocabulary.levels[text.codes[row]], row, rows)

    def without_rows(self) -> "Levels":
        return Levels(self.name, self.declared, self.is_string, self.min_count)

    def merge(self, later: "Levels") -> None:
        """As if its rows had been added here."""
        if len(self._numbers) > MAX_LEVELS:
            return
        numbers = np.fromiter(map(self._number, later._numbers), np.int64)
        self._counts = np.pad(self._counts, (0, len(self._numbers) - len(self._counts)))
        self._counts[numbers] += later._counts
        self._first_text = self._first_text or later._first_text
        for normalized, level in later._spellings.items():
            self._note_spelling(normalized, level)
        self._alike = self._alike or later._alike

    def version(self) -> Hashable:
        """Changes whenever the `pooled` levels do."""
        is_own = self._counts >= self.min_count
        if (gap := self._numbers.get("")) is not None:
            is_own[gap] = self._counts[gap] > 0
        return int(is_own.sum()), bool(self._counts[~is_own].any())

    def pooled(self) -> dict[str, int]:
        """The rows at each level, in order, with the rare levels as one. Gaps are never pooled."""
        pooled: dict[str, int] = {}
        for level, count in self._occurring().items():
            kept = level if count >= self.min_count or not level else OTHER
            pooled[kept] = pooled.get(kept, 0) + count
        return dict(sorted(pooled.items()))

    def check(self, source: str) -> None:
        """Refuse what is probably not a set of categories."""
        if len(self._numbers) > MAX_LEVELS:
            raise InputError(
                f"{source}: text column {self.name!r} has more than {MAX_LEVELS:,} "
                "different values; --drop it."
            )
        if self.declared:
            return
        present = {k: n for k, n in self._occurring().items() if k.lower() not in MISSING_WORDS}
        rows = sum(present.values())

        def mostly(pattern: re.Pattern[str]) -> bool:
            counts = [count for level, count in present.items() if pattern.fullmatch(level)]
            return 2 * len(counts) >= len(present) or 2 * sum(counts) >= rows

        if self._first_text and mostly(_LOCAL_DATE):
            place, level = self._first_text
            raise InputError(
                f"{place}: {level[:40]!r} is a date, but not in ISO form. Write dates as "
                "2024-01-31 or 2024-01-31T09:30:00Z, --drop the column, or name it with "
                "--categorical."
            )
        if (stray := self._stray(source)) and mostly(_FORMATTED_NUMBER):
            raise InputError(stray_text(*stray))
        if len(present) > max(2, rows / 2) and self.min_count == 1:
            raise InputError(
                f"{source}: text column {self.name!r} has {len(present):,} different values in "
                f"{rows:,} rows, like an identifier; --drop it, name it with --categorical, "
                "or pool its rare levels with --min-count."
                + " If it holds amounts, give it a numeric type."
                * self.is_string
            )
        if self._alike:
            logger.warning(
                "Column %r has the levels %r and %r, which are kept apart. "
                "If they are one level, correct the file.",
                self.name,
                *self._alike,
            )

    def _stray(self, source: str) -> tuple[str, str] | None:
        """The place and the text that would be a fault, if this were a column of numbers."""
        if not self.is_string:
            return self._first_text
        for level in self._occurring():
            if level and not _CODE.fullmatch(level):
                return self._first_text or (f"{source}, column {self.name!r}", level)
        return None

    def _number(self, level: str) -> int:
        return self._numbers.setdefault(level, len(self._numbers))

    def _occurring(self) -> dict[str, int]:
        return {k: n for k, n in zip(self._numbers, self._counts.tolist(), strict=True) if n}

    def _inspect(self, level: str, row: int, rows: TableRows) -> None:
        is_text = not PLAIN_NUMBER.fullmatch(level) and level.lower() not in MISSING_WORDS
        if is_text and self._first_text is None:
            self._first_text = rows.place(row, self.name), level
        self._note_spelling(_normalized(level), level)

    def _note_spelling(self, normalized: str, level: str) -> None:
        # Merging them would spoil genotypes such as Aa and AA.
        if (other := self._spellings.setdefault(normalized, level)) != level:
            self._alike = self._alike or (other[:40], level[:40])
