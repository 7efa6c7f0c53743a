"""Dealing rows, or groups of rows, to folds that are balanced over the classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heapify, heapreplace
from itertools import starmap

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Dataset, Vector
from dprox.errors import InputError
from dprox.fit.request import Labels

ROWS_AT_ONCE = 1 << 20


def row_slices(n_rows: int) -> Iterator[slice]:
    return starmap(slice, spans(0, n_rows, ROWS_AT_ONCE))


@dataclass(frozen=True)
class Strata:
    """A stratum is a class or, without classes, all rows. Rows without weight are in none."""

    dataset: Dataset
    labels: Labels | None

    @property
    def n_rows(self) -> int:
        return self.dataset.matrix.shape[0]

    @property
    def count(self) -> int:
        return 1 if self.labels is None else len(self.labels.classes)

    def sizes(self) -> Array:
        if self.labels is None and "weight" not in self.dataset.vectors:
            return np.array([self.n_rows])
        return self.tabulate(np.broadcast_to(0, self.n_rows), 1)[0]

    def tabulate(self, parts: Vector, n_parts: int) -> Array:
        """The number of rows, per part and stratum."""
        table = np.zeros(n_parts * self.count, dtype=np.int64)
        for rows, strata in self._read():
            cells = np.asarray(parts[rows], dtype=np.intp) * self.count + strata
            table += np.bincount(cells[strata >= 0], minlength=len(table))
        return table.reshape(n_parts, self.count)

    def deal(self, sizes: Array, n_parts: int, seed: int) -> Array:
        """A part per row: each stratum is shuffled and dealt out like cards.

        The only row of a class gets the extra part `n_parts`, since every fold must train on it.
        """
        generator = np.random.default_rng(seed)
        parts = np.zeros(self.n_rows, dtype=np.min_scalar_type(n_parts))
        dealt = np.where(sizes > 1, sizes, 0)
        turn = np.cumsum(dealt) - dealt
        for rows, strata in self._read():
            for stratum, size in enumerate(sizes):
                members = rows.start + generator.permutation(np.flatnonzero(strata == stratum))
                hands = (turn[stratum] + np.arange(len(members))) % n_parts
                parts[members] = hands if size > 1 else n_parts
                turn[stratum] += len(members)
        return parts

    def _read(self) -> Iterator[tuple[slice, Array]]:
        vectors = self.dataset.vectors
        for rows in row_slices(self.n_rows):
            strata = np.zeros(rows.stop - rows.start, dtype=np.intp)
            if self.labels is not None:
                strata = _positions(np.asarray(vectors["target"][rows]), self.labels.classes)
            if "weight" in vectors:
                strata[np.asarray(vectors["weight"][rows]) == 0] = -1
            yield rows, strata


def _positions(targets: Array, classes: Array) -> Array:
    positions = np.full(len(targets), -1, dtype=np.intp)
    for position, label in enumerate(classes):
        positions[targets == label] = position
    return positions


def deal_groups(table: Array, n_folds: int, seed: int) -> Array:
    """A fold for each group, from its number of rows in each class (groups x classes).

    The groups that hold the rarest class go first. Largest first, each joins the fold that has
    the fewest rows of that class, so the folds are about even in size and in classes.
    """
    if (n_groups := np.count_nonzero(table.any(axis=1))) < n_folds:
        raise InputError(f"cv={n_folds} needs at least {n_folds} groups, but there are {n_groups}.")
    folds = np.zeros(len(table), np.min_scalar_type(n_folds))
    loads = np.zeros((n_folds, table.shape[1]), np.int64)
    waiting = np.random.default_rng(seed).permutation(len(table))
    for stratum in np.argsort(table.sum(axis=0)):
        holds = table[waiting, stratum] > 0
        members, waiting = waiting[holds], waiting[~holds]
        members = members[np.argsort(-table[members, stratum], kind="stable")]
        heap = [(int(load[stratum]), int(load.sum()), fold) for fold, load in enumerate(loads)]
        heapify(heap)
        sizes = table[members, stratum].tolist(), table[members].sum(axis=1).tolist()
        for group, own, size in zip(members.tolist(), *sizes, strict=True):
            count, total, fold = heap[0]
            folds[group] = fold
            heapreplace(heap, (count + own, total + size, fold))
        np.add.at(loads, folds[members], table[members])
    return folds
