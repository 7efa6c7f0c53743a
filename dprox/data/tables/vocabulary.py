"""Text columns as integer codes. Python sees each distinct value once, not once in every batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array

# Beyond so many values a column starts afresh, so that identifiers take no more memory.
MOST_LEVELS = 2**20  # of a feature, which has no more in a table that can be fitted
MOST_LABELS = 2**16


class Vocabulary(dict[Any, int]):
    """The values of one column, numbered as they occur. `spell` turns a value into its level."""

    def __init__(self, spell: Callable[[Any], str]) -> None:
        self.spell = spell
        self.levels: list[str] = []
        self.has_gap = False  # whether the empty level has occurred
        self._mapped: dict[Any, Array] = {}

    def __missing__(self, value: Any) -> int:
        self.levels.append(self.spell(value))
        self.has_gap |= not self.levels[-1]
        return self.setdefault(value, len(self.levels) - 1)

    def mapped(self, function: Callable[[str], Any]) -> Array:
        known = self._mapped.get(function)
        if known is None or len(known) < len(self.levels):
            new = np.array(list(map(function, self.levels[0 if known is None else len(known) :])))
            known = self._mapped[function] = new if known is None else np.concatenate([known, new])
        return known


class TextColumn(NamedTuple):
    """A text column, as each row's position in a vocabulary."""

    vocabulary: Vocabulary
    codes: Array

    def map(self, function: Callable[[str], Any]) -> Array:
        """The function of each row's level. Its results are kept for later batches."""
        return np.asarray(self.vocabulary.mapped(function)[self.codes])

    def decode(self) -> Array:
        return self.map(str)


class Vocabularies(dict[Any, Vocabulary]):
    """Those of all the text columns of one reading."""

    def __init__(self, most: int = MOST_LEVELS) -> None:
        self._most = most

    def code(
        self, column: Any, values: Sequence[Any], positions: Array, spell: Callable[[Any], str]
    ) -> TextColumn:
        """The rows that hold `values[positions]`."""
        if column not in self or len(self[column]) > self._most:
            self[column] = Vocabulary(spell)
        vocabulary = self[column]
        numbers = np.fromiter(map(vocabulary.__getitem__, values), np.int32, len(values))
        return TextColumn(vocabulary, numbers[positions])
