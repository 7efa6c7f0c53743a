"""Telling columns of numbers, dates and text apart.

The first rows propose a kind for each column, and the whole table must then bear it out: a numeric
column may hold no text (see `rows`), and a text column must pass `Levels.check`.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from dprox.data.tables.base import MISSING_MARKS, Numbers, Table
from dprox.data.tables.days import count_days
from dprox.data.tables.encoding import Coded
from dprox.data.tables.notation import PLAIN_NUMBER
from dprox.data.tables.rows import Rows, stray_text
from dprox.errors import InputError

logger = logging.getLogger(__name__)

MAX_LEVELS = 1_000_000

_FORMATTED_NUMBER = re.compile(r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£¥)\s]*")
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


def find_kinds(tables: Iterable[Table], names: Sequence[str]) -> Kinds:
    """Each column is of the kind that most of its first values are."""
    kinds = Kinds(set(), set(), set())
    undecided = list(names)
    for table in tables:
        pairs = zip(undecided, table.positions(undecided), strict=True)
        columns = [name for name, position in pairs if position not in table.known_numeric]
        undecided = _decide(table, columns, kinds) if columns else []
        if not undecided:
            break
    kinds.empty.update(undecided)
    return kinds


def _decide(table: Table, names: list[str], kinds: Kinds) -> list[str]:
    """Adds to `kinds`, and returns the columns that have no value in this table."""
    positions, undecided = table.positions(names), np.ones(len(names), bool)
    for cells in table.scan([Numbers(positions)], positions if table.has_text else []):
        numbers, others = (test(cells.numbers[0]).sum(0) for test in (np.isfinite, np.isinf))
        for at in np.flatnonzero(undecided & (others > numbers)):
            days = count_days(cells.texts[at]) if table.has_text else 0
            is_days = positions[at] in table.known_days or 2 * days >= numbers[at] + others[at]
            (kinds.in_days if is_days else kinds.text).add(names[at])
        undecided &= numbers + others == 0
        if not undecided.any():
            break
    return list(compress(names, undecided))


def _essence(level: str) -> str:
    """A level without its case, letter width, spacing, control characters and final full stop."""
    text = unicodedata.normalize("NFKC", level).casefold()
    return "".join(filter(str.isprintable, text)).replace(" ", "").removesuffix(".") or level


class Levels:
    """The levels of one text column. A `declared` column is categorical whatever it holds."""

    def __init__(self, name: str, declared: bool) -> None:
        self.name, self.declared = name, declared
        self.counts: Counter[str] = Counter()
        self._first_text: tuple[str, str] | None = None
        self._spellings: dict[str, str] = {}
        self._alike: tuple[str, str] | None = None

    def add(self, text: Coded, rows: Rows) -> None:
        if len(self.counts) > MAX_LEVELS:
            return
        counts = np.bincount(text.codes, minlength=len(text.levels)).tolist()
        for code, (level, count) in enumerate(zip(text.levels, counts, strict=True)):
            if count and level not in self.counts and not self.declared:
                self._inspect(level, text, code, rows)
            if count:
                self.counts[level] += count

    def check(self, source: str) -> None:
        """Refuse what is probably not a set of categories."""
        if len(self.counts) > MAX_LEVELS:
            raise InputError(
                f"{source}: text column {self.name!r} has more than {MAX_LEVELS:,} "
                "different values; --drop it."
            )
        if self.declared:
            return
        present = {k: count for k, count in self.counts.items() if k.lower() not in MISSING_MARKS}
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
        if self._first_text and mostly(_FORMATTED_NUMBER):
            raise InputError(stray_text(*self._first_text))
        if len(present) > max(2, rows / 2):
            raise InputError(
                f"{source}: text column {self.name!r} has {len(present):,} different values in "
                f"{rows:,} rows, like an identifier; --drop it, or name it with --categorical."
            )
        if self._alike:
            logger.warning(
                "Column %r has the levels %r and %r, which are kept apart. "
                "If they are one level, correct the file.",
                self.name,
                *self._alike,
            )

    def _inspect(self, level: str, text: Coded, code: int, rows: Rows) -> None:
        is_text = not PLAIN_NUMBER.fullmatch(level) and level.lower() not in MISSING_MARKS
        if is_text and self._first_text is None:
            self._first_text = rows.place(int(np.argmax(text.codes == code)), self.name), level
        # Merging them would spoil genotypes such as Aa and AA.
        if (other := self._spellings.setdefault(_essence(level), level)) != level:
            self._alike = self._alike or (other[:40], level[:40])
