"""From `cv` to batches of splits. The splits of a batch share their passes over the data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.roles import TEST_LABELS, Roles, only_trains
from dprox.data.source import Dataset, Vector
from dprox.data.vectors import open_vector
from dprox.errors import InputError
from dprox.fit.request import Folds
from dprox.models.validation.strata import Strata, deal_groups, row_slices
from dprox.models.warning import warn
from dprox.parameters import require_count

FOLDS = 5
MAX_PARTS = 32  # the engine keeps sums for each part, and a solution for each split
ROWS_TO_HASH = 20  # per fold and class: with fewer, a hash may leave a fold short of them
TRAINS, VALIDATES = 1, 2  # a row's role in a split is a sum of these


@dataclass(frozen=True)
class SplitBatch:
    """Splits that share their passes. A part is a set of rows with one role in each split."""

    parts: Vector | None  # None leaves them to the engine's hash
    roles: Array  # splits x parts

    @property
    def training(self) -> Array:
        return (self.roles & TRAINS > 0).astype(np.float64)

    @property
    def validation(self) -> Array:
        return (self.roles & VALIDATES > 0).astype(np.float64)

    @property
    def folds(self) -> Folds:
        return Folds(np.vstack([np.ones(self.roles.shape[1]), self.training]))


def plan_batches(cv: Any, strata: Strata, seed: int) -> Iterator[SplitBatch]:
    """The splits that can be fitted and scored. Others are left out, with a warning."""
    n_splits = n_usable = 0
    for batch in _batches(cv, strata, seed):
        usable = _usable(batch, strata)
        n_splits, n_usable = n_splits + len(usable), n_usable + int(usable.sum())
        if usable.any():
            yield SplitBatch(batch.parts, batch.roles[usable])
    lack = "rows to train on, rows to validate on, or a class among the training rows"
    if n_usable == 0:
        raise InputError(f"cv has no usable split: each of its {n_splits} lacks {lack}.")
    if n_usable < n_splits:
        message = f"{n_splits - n_usable} of the {n_splits} splits were left out: they lack {lack}."
        warn("FitFailedWarning", message, stacklevel=2)


def _usable(batch: SplitBatch, strata: Strata) -> Array:
    if batch.parts is None:
        return np.ones(len(batch.roles), dtype=bool)
    table = strata.tabulate(batch.parts, batch.roles.shape[1])
    return np.all(batch.training @ table, axis=1) & (batch.validation @ table.sum(axis=1) > 0)


def _batches(cv: Any, strata: Strata, seed: int) -> Iterable[SplitBatch]:
    if strata.dataset.fold_labels is not None:
        return _from_labels(strata.dataset.fold_labels)
    if strata.dataset.folds is not None and (cv is None or isinstance(cv, str)):
        return _from_column(strata.dataset.folds, Roles.recorded(strata.dataset.encoding).folds)
    if cv is None or np.isscalar(cv):
        return _from_count(FOLDS if cv is None else cv, strata, seed)
    if hasattr(cv, "split"):
        return _from_splits(_splits_of(cv, strata.dataset), strata.n_rows)
    if _is_labels(cv):
        return _from_labels(open_vector(cv, "part", strata.n_rows))
    if isinstance(cv, Iterable):
        return _from_splits(cv, strata.n_rows)
    raise InputError(f"cv must be a count, a splitter, splits or fold labels, not {cv!r}.")


def _splits_of(splitter: Any, dataset: Dataset) -> Iterator[Any]:
    values = np.asarray(dataset.vectors["target"][:])
    groups = [] if dataset.groups is None else [np.asarray(dataset.groups[:])]
    try:
        yield from splitter.split(np.empty((len(values), 0)), values, *groups)
    except ValueError as error:
        raise InputError(
            f"{type(splitter).__name__} cannot split the rows: {error} "
            "cv also takes ready splits, or a label per row."
        ) from error


def _is_labels(cv: Any) -> bool:
    if isinstance(cv, list | tuple):
        return len(cv) > 0 and np.isscalar(cv[0])
    return len(getattr(cv, "shape", ())) == 1


def _from_count(count: Any, strata: Strata, seed: int) -> Iterable[SplitBatch]:
    require_count("cv, as a number of folds,", count, least=2)
    if strata.dataset.groups is not None:
        return _from_groups(strata.dataset.groups, count, strata, seed)
    sizes = strata.sizes()
    if sizes.sum() < count:
        raise InputError(
            f"cv={count} needs at least {count} rows with a weight above zero, "
            f"but the data has n_samples={sizes.sum()}."
        )
    if sizes.min() >= ROWS_TO_HASH * count:
        return [SplitBatch(None, _leave_one_out(count, count))]
    return _leave_each_out(strata.deal(sizes, count, seed), count, count + int(1 in sizes))


def _from_groups(groups: Vector, count: int, strata: Strata, seed: int) -> Iterable[SplitBatch]:
    distinct = _distinct(groups, "groups")
    numbers = _numbered(groups, distinct, np.arange(len(distinct)))
    # In the order of their first rows, since a table holds hashes in place of text labels.
    first_rows = np.full(len(distinct), len(numbers))
    for rows in row_slices(len(numbers)):
        np.minimum.at(first_rows, numbers[rows], np.arange(rows.start, rows.stop))
    order = np.argsort(first_rows)
    dealt = deal_groups(strata.tabulate(numbers, len(distinct))[order], count, seed)
    folds = dealt[np.argsort(order)]
    return _leave_each_out(folds[numbers], count, count)


def _from_labels(labels: Vector) -> Iterable[SplitBatch]:
    distinct = _distinct(labels, "cv")
    if len(distinct) < 2:
        raise InputError("cv, as fold labels, must hold at least two different labels.")
    numbers = np.arange(len(distinct))
    if distinct.dtype.kind not in "iu" or not np.array_equal(distinct, numbers):
        labels = _numbered(labels, distinct, numbers)
    return _leave_each_out(labels, len(distinct), len(distinct))


def _from_column(labels: Vector, name: str | None) -> Iterable[SplitBatch]:
    """As fold labels, except that a label such as "train" has no split of its own."""
    distinct = _distinct(labels, "The column of folds")
    validates = np.array([not only_trains(label, name) for label in distinct.tolist()])
    if len(distinct) < 2 or not (n_splits := int(validates.sum())):
        raise InputError(
            "The column of folds needs rows to train on and rows to validate on, but it holds "
            f"only {', '.join(map(repr, distinct.tolist()))}."
        )
    tests = [str(label).casefold() in TEST_LABELS for label in distinct.tolist()]
    if any(tests) and n_splits > sum(tests):
        raise InputError(
            "The column of folds has rows labelled test beside those to validate on, and they "
            "would be fitted too. Leave them out of the data."
        )
    parts = _numbered(labels, distinct, np.where(validates, np.cumsum(validates) - 1, n_splits))
    return _leave_each_out(parts, n_splits, n_splits + int(not validates.all()))


def _distinct(labels: Vector, name: str) -> Array:
    try:
        found = [np.unique(np.asarray(labels[rows])) for rows in row_slices(labels.shape[0])]
        distinct = np.unique(np.concatenate(found))
    except TypeError:
        raise InputError(f"{name} has labels that are missing or of mixed types.") from None
    if (distinct != distinct).any():
        raise InputError(f"{name} has a label that is NaN.")
    return distinct


def _numbered(labels: Vector, distinct: Array, numbers: Array) -> Array:
    """For each row, the number that goes with its label."""
    parts = np.empty(labels.shape[0], dtype=np.min_scalar_type(len(distinct)))
    for rows in row_slices(len(parts)):
        parts[rows] = numbers[np.searchsorted(distinct, np.asarray(labels[rows]))]
    return parts


def _leave_one_out(n_splits: int, n_parts: int) -> Array:
    return np.where(np.eye(n_splits, n_parts, dtype=bool), VALIDATES, TRAINS)


def _leave_each_out(parts: Vector, n_splits: int, n_parts: int) -> Iterable[SplitBatch]:
    if n_parts <= MAX_PARTS:
        return [SplitBatch(parts, _leave_one_out(n_splits, n_parts))]
    numbers = np.asarray(parts[:])
    splits = (np.where(numbers == split, VALIDATES, TRAINS) for split in range(n_splits))
    return _gather(splits, len(numbers))


def _from_splits(splits: Iterable[Any], n_rows: int) -> Iterator[SplitBatch]:
    return _gather((_roles(split, number, n_rows) for number, split in enumerate(splits)), n_rows)


def _roles(split: Any, number: int, n_rows: int) -> Array:
    roles = np.zeros(n_rows, dtype=np.uint8)
    try:
        training, validation = split
        for role, given in (TRAINS, training), (VALIDATES, validation):
            rows = np.arange(n_rows)[np.asarray(given) if len(given) else slice(0)]
            roles[rows] += role
            if np.count_nonzero(roles & role) < len(rows):
                raise ValueError("it repeats a row")
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"Split {number} of cv is not a pair of row numbers: {error}.") from None
    return roles


def _gather(splits: Iterable[Array], n_rows: int) -> Iterator[SplitBatch]:
    """Consecutive splits in batches, each as long as its parts stay few."""
    batch = empty = SplitBatch(np.zeros(n_rows, dtype=np.uint8), np.empty((0, 1), dtype=np.intp))
    for roles in splits:
        extended = _with_split(batch, roles)
        if max(extended.roles.shape) > MAX_PARTS:
            yield batch
            extended = _with_split(empty, roles)
        batch = extended
    yield batch


def _with_split(batch: SplitBatch, roles: Array) -> SplitBatch:
    """The batch with one more split, its parts divided by their rows' roles in that split."""
    cells = np.asarray(batch.parts, dtype=np.intp) * 4 + roles
    occupied = np.bincount(cells) > 0
    old_parts, new_roles = np.divmod(np.flatnonzero(occupied), 4)
    parts = (np.cumsum(occupied) - 1).astype(np.uint8)[cells]
    return SplitBatch(parts, np.vstack([batch.roles[:, old_parts], new_roles]))
