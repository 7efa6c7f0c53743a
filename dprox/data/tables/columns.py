"""Telling numeric columns from text columns.

The first rows propose a kind for each column, and the whole table must then bear it out: a numeric
column may hold no text (see `rows`), and a text column must pass `Levels.check`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from dprox.data.tables.base import MISSING_MARKS, Numbers, Table
from dprox.data.tables.encoding import Coded
from dprox.data.tables.rows import Rows, stray_text
from dprox.errors import InputError

MAX_LEVELS = 1_000_000

_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMATTED_NUMBER = re.compile(r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£¥)\s]*")


def find_text_columns(tables: Iterable[Table], names: Sequence[str]) -> set[str]:
    """The columns whose first values are mostly not numbers."""
    text: set[str] = set()
    undecided = list(names)
    for table in tables:
        pairs = zip(undecided, table.positions(undecided), strict=True)
        columns = [name for name, position in pairs if position not in table.known_numeric]
        if not columns:
            return text
        open_question = np.ones(len(columns), bool)
        for cells in table.scan([Numbers(table.positions(columns))], []):
            numbers, others = (test(cells.numbers[0]).sum(0) for test in (np.isfinite, np.isinf))
            text.update(compress(columns, open_question & (others > numbers)))
            open_question &= numbers + others == 0
            if not open_question.any():
                return text
        undecided = list(compress(columns, open_question))
    if len(undecided) == len(names):
        raise InputError(f"{table.path} has no rows of data.")
    raise InputError(f"{table.path}: column {undecided[0]!r} has no values; --drop it.")


def _essence(level: str) -> str:
    """A level without its case, letter width, spacing, control characters and final full stop."""
    text = unicodedata.normalize("NFKC", level).casefold()
    return "".join(filter(str.isprintable, text)).replace(" ", "").removesuffix(".") or level


class Levels:
    """The levels of one text column. A `declared` column is categorical whatever it holds."""

    def __init__(self, name: str, declared: bool) -> None:
        self.name, self.declared = name, declared
        self.counts: Counter[str] = Counter()
        self._first_text: InputError | None = None
        self._spellings: dict[str, str] = {}

    def add(self, text: Coded, rows: Rows) -> None:
        counts = np.bincount(text.codes, minlength=len(text.levels)).tolist()
        for code, (level, count) in enumerate(zip(text.levels, counts, strict=True)):
            if count and level not in self.counts and not self.declared:
                self._inspect(level, text, code, rows)
            if count:
                self.counts[level] += count
        if len(self.counts) > MAX_LEVELS:
            raise InputError(
                f"{rows.table.path}: text column {self.name!r} has more than {MAX_LEVELS:,} "
                "different values; --drop it."
            )

    def check(self, source: str) -> None:
        """Refuse what is probably not a set of categories."""
        if self.declared:
            return
        present = {k: count for k, count in self.counts.items() if k.lower() not in MISSING_MARKS}
        numeric = [count for k, count in present.items() if _FORMATTED_NUMBER.fullmatch(k)]
        rows = sum(present.values())
        if self._first_text and (2 * len(numeric) >= len(present) or 2 * sum(numeric) >= rows):
            raise self._first_text
        if len(present) > max(2, rows / 2):
            raise InputError(
                f"{source}: text column {self.name!r} has {len(present):,} different values in "
                f"{rows:,} rows, like an identifier; --drop it, or name it with --categorical."
            )

    def _inspect(self, level: str, text: Coded, code: int, rows: Rows) -> None:
        def place() -> str:
            return rows.place(int(np.argmax(text.codes == code)), self.name)

        is_text = not _PLAIN_NUMBER.fullmatch(level) and level.lower() not in MISSING_MARKS
        if is_text and self._first_text is None:
            self._first_text = stray_text(place(), level)
        # Merging would spoil genotypes such as Aa and AA; keeping both would split a category.
        if (other := self._spellings.setdefault(_essence(level), level)) != level:
            raise InputError(
                f"{place()}: {level[:40]!r} looks like another spelling of {other[:40]!r}. "
                "Correct it, or name the column with --categorical to keep both."
            )
