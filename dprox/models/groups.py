"""Folds that keep groups of rows together."""

from heapq import heapify, heapreplace

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError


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
