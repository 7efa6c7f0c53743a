"""ROC AUC and average precision in one pass and in bounded memory. Runs on workers too.

Each model's margins are kept as a sorted table of distinct values, which is exact. A table that
grows too long is binned at the quantiles of both classes, as in a t-digest (Dunning and Ertl, 2019,
"Computing extremely accurate quantiles using t-digests"). Only the margins' order is used, so their
size does not matter, and a value that many rows share keeps a bin to itself.

Rows that come sorted by class can defeat that: a bin of the first class may turn out to span much
of the second. The tables show it, and a second pass then counts the rows between their margins.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from dprox.arrays import Array

# benchmarks/ranking_error.py measures the error that this leaves.
BINS = 8192
_TOLERATED_ERROR = 2e-5  # a larger standard error from binning calls for a second pass
# A table's rows. `_MOVED` is the weight whose own margin was not the bin's.
_KEY, _POSITIVE, _NEGATIVE, _MOVED = range(4)


class Ranking:
    """How several models rank the same weighted rows: exactly, up to `bins` distinct margins."""

    def __init__(self, bins: int = BINS, edges: Sequence[Array] = ()) -> None:
        """`edges` are those of an earlier pass over the same rows; they then fix the bins."""
        self._bins, self._edges = bins, edges
        self._tables: list[Array] = []  # for each model, from the highest margin down
        self._waiting: list[tuple[Array, Array]] = []  # margins, and the weights of both classes
        self._n_waiting = 0

    def add(self, margins: Array, positive: Array, negative: Array) -> None:
        """`margins` is models x rows. Each row has a weight in each class."""
        self._waiting.append((margins, np.array([positive, negative, np.zeros(len(positive))])))
        self._n_waiting += len(positive)
        if self._n_waiting > self._bins:
            self._absorb()

    def __add__(self, other: Self) -> Self:
        mine, theirs = copy(self)._absorb(), copy(other)._absorb()
        pairs = zip(mine._tables, theirs._tables, strict=False)
        joined = [mine._tabulated(np.hstack(pair)) for pair in pairs]
        mine._tables = joined or mine._tables or theirs._tables
        return mine

    def has_both_classes(self) -> bool:
        tables = self._absorb()._tables
        return bool(tables and tables[0][_POSITIVE:_MOVED].any(axis=1).all())

    def roc_auc(self) -> Array:
        """For each model; NaN without weight in both classes. Ties count half."""
        return np.array([_roc_auc(table) for table in self._absorb()._tables])

    def average_precision(self) -> Array:
        """For each model, as scikit-learn defines it; NaN without weight in both classes."""
        return np.array([_average_precision(table) for table in self._absorb()._tables])

    def edges_if_doubtful(self) -> list[Array]:
        """For a second pass, unless both scores of every model are well within 1e-4."""
        tables = self._absorb()._tables
        if self._edges or all(_standard_error(table) <= _TOLERATED_ERROR for table in tables):
            return []
        return [table[_KEY].copy() for table in tables]

    def model_bytes(self, n_rows: int) -> int:
        """Its table, and the margins that wait."""
        return (32 + 8) * min(n_rows, self._bins)

    def _absorb(self) -> Self:
        """Move the waiting rows into the tables. The lists are replaced, so a copy is safe."""
        waiting, tables = self._waiting, list(self._tables)
        self._waiting, self._n_waiting, self._tables = [], 0, tables
        if waiting:
            margins, weights = (np.hstack(pieces) for pieces in zip(*waiting, strict=True))
            tables += [np.empty((4, 0))] * (len(margins) - len(tables))
            for model, own in enumerate(margins):
                order = np.argsort(-own)
                rows = np.vstack([-own[order], weights.take(order, axis=1)])
                if self._edges:
                    _move_between(rows, self._edges[model])
                tables[model] = self._tabulated(np.hstack([tables[model], rows]))
        return self

    def _tabulated(self, rows: Array) -> Array:
        """Two sorted runs as one table."""
        table = rows.take(np.argsort(rows[_KEY], kind="stable"), axis=1)
        distinct = np.append(True, table[_KEY, 1:] != table[_KEY, :-1])
        if not distinct.all():
            starts = np.flatnonzero(distinct)
            table = np.vstack([table[_KEY, starts], np.add.reduceat(table[1:], starts, axis=1)])
        fits = self._edges or table.shape[1] <= self._bins
        return table if fits else _binned(table, self._bins // 2)


def _move_between(rows: Array, edges: Array) -> None:
    """Number the edges and the gaps between them, and make those numbers the rows' keys."""
    places = np.searchsorted(edges, rows[_KEY])
    on_edge = edges.take(places, mode="clip") == rows[_KEY]
    rows[_KEY] = np.where(np.isnan(rows[_KEY]), np.nan, 2 * places + on_edge)
    rows[_MOVED] = (rows[_POSITIVE] + rows[_NEGATIVE]) * ~on_edge


def _binned(table: Array, count: int) -> Array:
    """About so many bins, and at most twice that many."""
    totals = np.cumsum(table[_POSITIVE:_MOVED], axis=1)
    totals = totals[totals[:, -1] > 0]
    # The root makes the bins narrow at the top, where precision changes fastest.
    ends = count * np.sqrt(totals / totals[:, -1:]).mean(axis=0)
    begins = np.append(0, ends[:-1])
    alone = ends - begins >= 1
    alone[1:] |= alone[:-1].copy()
    starts = np.flatnonzero((np.diff(np.floor((begins + ends) / 2), prepend=-1) > 0) | alone)
    lasts = np.append(starts[1:], len(ends)) - 1
    # A bin takes the margin of one of its rows. Drawn at random, that moves no class up or down.
    drawn = np.random.default_rng(len(ends)).uniform(begins[starts], ends[lasts])
    middle = table.take(np.searchsorted(ends, drawn).clip(starts, lasts), axis=1)
    positive, negative = np.add.reduceat(table[_POSITIVE:_MOVED], starts, axis=1)
    stays = middle[_POSITIVE] + middle[_NEGATIVE] - middle[_MOVED]
    return np.array([middle[_KEY], positive, negative, positive + negative - stays])


def _standard_error(table: Array) -> float:
    """The larger of the two scores', from the pairs of rows whose order the bins have lost."""
    if not (_is_defined(table) and table[_MOVED].any()):
        return 0.0
    classes = table[_POSITIVE:_MOVED]
    totals = np.cumsum(classes, axis=1)
    (positives, negatives), selected = totals[:, -1], totals.sum(axis=0)
    # What one pair in the wrong order does to either score
    pair_costs = np.maximum(1 / negatives, totals[0] / selected / selected) / positives
    moved, variance = classes * (table[_MOVED] / classes.sum(axis=0)), 0.0
    for own, other in (0, 1), (1, 0):
        # A bin's margins span about as many rows of its own class as were moved into it.
        extent = totals[own] - classes[own] - moved[own] / 2, totals[own] + moved[own] / 2
        first, last = np.interp(extent, np.append(0, totals[own]), np.append(0, totals[other]))
        crossed = last - first
        variance += np.sum((moved[own] * crossed * pair_costs) ** 2) / 12
    return float(np.sqrt(variance))


def _is_defined(table: Array) -> bool:
    return bool(table[_POSITIVE].any() and table[_NEGATIVE].any() and not np.isnan(table[_KEY, -1]))


def _roc_auc(table: Array) -> float:
    if not _is_defined(table):
        return np.nan
    positive, negative = (table[row] / table[row].sum() for row in (_POSITIVE, _NEGATIVE))
    return float(negative @ (np.cumsum(positive) - positive / 2))


def _average_precision(table: Array) -> float:
    if not _is_defined(table):
        return np.nan
    positive, weight = table[_POSITIVE], table[_POSITIVE] + table[_NEGATIVE]
    # True ties all count as selected together. Of the rows that were moved, half lay below.
    below = table[_MOVED] / 2
    precision = (np.cumsum(positive) - below * positive / weight) / (np.cumsum(weight) - below)
    return float(positive @ precision / positive.sum())
