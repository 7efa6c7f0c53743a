"""Choosing working sets. No column is ever ruled out: every check looks at all of them."""

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.fitting.design import Limits

# A column's rank is the largest pull on it over the points checked. Above 1, it should enter.
NEAR = 0.85
_WORTH_KEEPING = 0.7
_NEARLY_ALL = 0.75


def best(ranking: Array, count: int, excluded: Array) -> Array:
    """The highest-ranked columns that are not excluded."""
    ranking = ranking.copy()
    ranking[excluded] = -np.inf
    count = max(min(count, len(ranking) - len(excluded)), 0)
    return np.argpartition(-ranking, count - 1)[:count] if count else excluded[:0]


def spread(length: int, count: int) -> Array:
    """At most `count` evenly spaced positions along a path, always with its end."""
    return np.arange(length)[:: -max(length // count, 1)][:count][::-1]


def count_outside(ranking: Array, bar: float, columns: Array) -> int:
    """How many columns besides these rank above the bar."""
    return int(np.count_nonzero(ranking > bar) - np.count_nonzero(ranking[columns] > bar))


def grown(
    held: Array,
    support: Array,
    ranking: Array,
    room: int,
    penalty: Penalty,
    limits: Limits,
    lean: bool = False,
) -> Array:
    """The support, the held columns that may yet enter, and at most `room` new ones, sorted.

    A `lean` set holds nothing merely because it is cheap to gather.
    """
    kept = np.union1d(support, held)
    if lean or len(kept) > max(2 * limits.first_set, 1.5 * len(support)):
        kept = np.union1d(support, held[ranking[held] > _WORTH_KEEPING])
    caution = 1 if limits.small_steps else 3
    likely = (1 + caution) * count_outside(ranking, 1, kept) + caution * max(len(support) // 8, 16)
    count = min(count_outside(ranking, NEAR, kept), likely, room)
    count = max(count, (1 if lean else limits.first_set) - len(kept))
    if lean and not limits.small_steps and len(kept) < len(ranking) / 2:
        count = min(count, int(_NEARLY_ALL * len(ranking)) - len(kept))
    if len(kept) + count > limits.gram > 1.1 * len(support) + 1:
        kept, count = support, limits.gram - len(support)
    return completed(np.append(kept, best(ranking, count, kept)), len(ranking), penalty, limits)


def completed(columns: Array, n_columns: int, penalty: Penalty, limits: Limits) -> Array:
    """With the columns that must come along; or all, if that spares the check at little cost."""
    columns = penalty.closure(np.union1d(columns, penalty.free(n_columns)))
    nearly_all = len(columns) > _NEARLY_ALL * n_columns and (
        n_columns <= limits.gram or len(columns) > limits.gram
    )
    return np.arange(n_columns) if nearly_all or len(columns) > limits.kept else columns
