"""Harrell's concordance: how often, of two rows, the one with the higher hazard fails first.

A pair counts if one row has its event while the other is known to last longer, which a row that is
censored at that very time is. Its weight is the product of theirs, and equal margins count half.
"""

from dataclasses import dataclass, field

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.errors import InputError
from dprox.losses import Cox


@dataclass
class Concordance:
    """A `Tally` of one minus the concordance. It is exact, and so keeps every row's margins."""

    pieces: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def add(self, target: Array, margins: Array, weight: Array) -> None:
        Cox().margin_shape(target.shape[1:])
        if not Cox().accepts(target).all():
            raise InputError(f"y must hold {Cox.valid_targets}.")
        self.pieces.append((target.astype(np.float64), margins[:, 0], weight.astype(np.float64)))

    def __add__(self, other: "Concordance") -> "Concordance":
        return Concordance(self.pieces + other.pieces)

    def point_bytes(self, n_rows: int) -> int:
        return 16 * n_rows

    def again(self) -> None:
        """It is exact, and so never needs another pass."""

    def errors(self) -> Array:
        errors = 1 - self.scores()
        if np.isnan(errors).any():
            raise InputError(
                "Concordance needs, in every fold, an event that another row outlasts: "
                "use fewer folds, or the default scoring."
            )
        return errors

    def scores(self) -> Array:
        """For each point; NaN if no pair counts."""
        targets, margins, weights = zip(*self.pieces, strict=True)
        time, event = np.concatenate(targets).T
        order = np.lexsort((event, -time))
        rows = time[order], event[order] > 0, np.concatenate(weights)[order]
        ranks = (np.unique(own[order], return_inverse=True)[1] for own in np.hstack(margins))
        return np.array([_concordance(own, *rows) for own in ranks])


@njit(cache=True, nogil=True)
def _concordance(rank: Array, time: Array, event: Array, weight: Array) -> float:
    """Rows come from the latest to the earliest, with the censored first among equal times.

    A Fenwick tree holds the weight, by rank, of the rows that outlast the present one.
    """
    tree, tied = np.zeros(len(rank) + 1), np.zeros(len(rank))
    entered, outlasting, concordant, pairs = 0, 0.0, 0.0, 0.0
    for i in np.flatnonzero(event):
        while time[entered] > time[i] or not event[entered]:
            outlasting += weight[entered]
            tied[rank[entered]] += weight[entered]
            node = rank[entered] + 1
            while node < len(tree):
                tree[node] += weight[entered]
                node += node & -node
            entered += 1
        lower, node = 0.0, rank[i]
        while node:
            lower += tree[node]
            node -= node & -node
        concordant += weight[i] * (lower + tied[rank[i]] / 2)
        pairs += weight[i] * outlasting
    return concordant / pairs if pairs else np.nan
