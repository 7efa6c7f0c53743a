"""Text columns that are made from other columns: the parts of a date, and pairs of levels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.tables.encoding import Encoding, pair_name, part_name
from dprox.data.tables.vocabulary import TextColumn, Vocabularies

_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # from 1970-01-01
_MILLISECONDS_PER_HOUR = 3_600_000
# For each part: its levels, and from hours since 1970 to a position among them.
DATE_PARTS: dict[str, tuple[tuple[str, ...], Callable[[Array], Array]]] = {
    "month": (
        tuple(f"{month:02}" for month in range(1, 13)),
        lambda hours: hours.astype("M8[h]").astype("M8[M]").astype(np.int64) % 12,
    ),
    "weekday": (_WEEKDAYS, lambda hours: hours // 24 % 7),
    "hour": (tuple(f"{hour:02}" for hour in range(24)), lambda hours: hours % 24),
}


def add_derived(
    encoding: Encoding, numbers: Array, texts: dict[str, TextColumn], vocabularies: Vocabularies
) -> None:
    """Adds them to `texts`. Where a source is missing, the level is the empty one."""
    for column, parts in encoding.date_parts.items():
        days = numbers[:, encoding.numeric.index(column)].astype(np.float64)
        known = np.isfinite(days)
        # A full hour is no exact number of days, and may lie just below it.
        instants = np.rint(np.where(known, days, 0) * 24 * _MILLISECONDS_PER_HOUR)
        hours = instants.astype(np.int64) // _MILLISECONDS_PER_HOUR
        for part in parts:
            (levels, position), name = DATE_PARTS[part], part_name(column, part)
            positions = np.where(known, position(hours), len(levels))
            texts[name] = vocabularies.code(name, [*levels, ""], positions, str)
    for first, second in encoding.pairs(texts=2):
        name, spell = pair_name(first, second), partial(_pair_level, second)
        texts[name] = vocabularies.code(name, *_pairs(texts[first], texts[second]), spell)


def _pairs(first: TextColumn, second: TextColumn) -> tuple[list[Any], Array]:
    """The distinct pairs of levels, and each row's position among them."""
    ones, others = first.vocabulary.levels, second.vocabulary.levels
    keys = first.codes.astype(np.int64) * len(others) + second.codes
    distinct, positions = np.unique(keys, return_inverse=True)
    left, right = (half.tolist() for half in np.divmod(distinct, len(others)))
    return [(ones[i], others[j]) for i, j in zip(left, right, strict=True)], positions


def _pair_level(second: str, pair: tuple[str, str]) -> str:
    """Spelled so that the feature is named `first=level:second=level`."""
    return f"{pair[0]}:{second}={pair[1]}" if all(pair) else ""
