"""KKT scores, and the one rule by which every set of columns grows.

A column's score is its gradient over the threshold at which the penalty lets it leave zero. Above 1
it violates the optimality (KKT) conditions. Over several solutions, the largest score counts.
"""

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty


def grow(kept: Array, scores: Array, bar: float, least: int, most: int, penalty: Penalty) -> Array:
    """These columns, and the others that score above the bar: at least and at most so many.

    The best come first, and bring the rest of their group. The result is sorted.
    """
    count = min(max(count_outside(scores, bar, kept), least), most, len(scores) - len(kept))
    if count <= 0:
        return penalty.closure(kept)
    order = -scores
    order[kept] = np.inf
    return penalty.closure(np.append(kept, np.argpartition(order, count - 1)[:count]))


def count_outside(scores: Array, bar: float, columns: Array) -> int:
    """How many columns besides these score above the bar."""
    return int(np.count_nonzero(scores > bar) - np.count_nonzero(scores[columns] > bar))
