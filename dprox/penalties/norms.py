"""Norms that couple coefficients: over groups of columns, and over a matrix's singular values."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.parameters import ByValue
from dprox.penalties.base import BlockForm, Penalty
from dprox.penalties.common import (
    WithStrength,
    as_factors,
    per_column,
    ratio_or_inf,
    require_length,
    scale_within,
    store,
)
from dprox.penalties.named import Named, as_named, groups_wait_for_names, keep_names, refuse_names

_UNEVEN = 100  # a column whose step is this much above its group's least keeps its own


@documented
@dataclass(frozen=True, eq=False)
class GroupL1(ByValue, WithStrength):
    """The group Lasso: `strength * sum_g weights_g * ||x_g||`. A group spans all classes or tasks.

    Parameters
    ----------
    groups : array-like, list of lists or dict, optional
        A label for each column, or a list of column numbers for each group. For named columns,
        also lists of names or a dict from name to label. The others form a group for each column
        of their table, so by default each text column is a group.
    $strength
    weights : array-like or dict, optional
        In the order of the sorted labels, or of the lists; a dict by label if the groups go by
        name. By default the square root of each group's size. 0 leaves a group unpenalised, and
        infinity excludes it.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.GroupL1([[0, 1], [2]], weights=[1, 1])
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 4.0, 0.5]), step=1.0)
    array([2.4, 3.2, 0. ])
    """

    groups: Any = None
    strength: float = 1.0
    weights: Any = None

    _weights: ClassVar[Array]

    if TYPE_CHECKING:  # what may be given; it is kept as arrays

        def __init__(
            self,
            groups: ArrayLike | Mapping[str, Hashable] | None = None,
            strength: float = 1.0,
            weights: ArrayLike | Mapping[Any, float] | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.groups, Mapping) and any(map(_is_list, self.groups.values())):
            raise InputError("a dict of groups must give each column's name one label, not a list")
        if groups_wait_for_names(self):
            return
        if (named := as_named(self.groups)) and not any(map(_is_list, named)):
            keep_names(self, "groups")
        store(self, "weights", _in_label_order(self.weights, self.groups))
        store(self, "groups", _group_numbers(self.groups))
        sizes = np.bincount(self.groups)
        if self.weights is not None:
            store(self, "weights", as_factors("group weights", self.weights))
            if len(self.weights) != len(sizes):
                raise InputError(f"{len(self.weights)} group weights for {len(sizes)} groups")
        store(self, "_weights", np.sqrt(sizes) if self.weights is None else self.weights)

    def value(self, x: Array) -> float:
        norms = self._norms(x)
        return float(self._thresholds()[norms != 0] @ norms[norms != 0])

    def prox(self, v: Array, step: Array | float) -> Array:
        if np.ndim(step) and self._uneven(np.ravel(step)):
            return self._prox_unevenly(v, np.ravel(step))
        shrinkage = ratio_or_inf(self._thresholds(), self._norms(v))[self.groups]
        return v * np.maximum(1 - step * per_column(shrinkage, v), 0) + 0.0  # no negative zeros

    def allowed_steps(self, steps: Array) -> Array:
        least = np.full(len(self._weights), np.inf)
        np.minimum.at(least, self.groups, steps.ravel())
        shared = least[self.groups].reshape(steps.shape)
        return np.where(steps > _UNEVEN * shared, steps, shared)  # equal steps make a cheaper prox

    def conjugate(self, v: Array) -> float | None:
        return 0.0 if self.strength else None

    def dual_scale(self, v: Array) -> float:
        return scale_within(self._norms(v), self._thresholds())

    def free(self, n_columns: int) -> Array:
        return np.flatnonzero((self._thresholds() == 0)[self.groups])

    def entry_strength(self, v: Array) -> Array:
        return ratio_or_inf(self._norms(v), self._thresholds())[self.groups]

    def restrict(self, columns: Array) -> Penalty:
        groups = self.groups[columns]
        return GroupL1(groups, self.strength, self._weights[np.unique(groups)])

    def closure(self, columns: Array) -> Array:
        return np.flatnonzero(np.isin(self.groups, self.groups[columns]))

    def block_form(self, n_columns: int) -> BlockForm:
        return BlockForm(self.groups, self._thresholds()[self.groups])

    def validate(self, n_columns: int) -> None:
        refuse_names(self)
        require_length("groups", self.groups, n_columns)

    def _thresholds(self) -> Array:
        """Each group's weight at this strength. Excluded groups stay excluded at strength zero."""
        if self.strength:
            return self.strength * self._weights
        return np.where(np.isinf(self._weights), np.inf, 0.0)

    def _uneven(self, steps: Array) -> bool:
        one_of_each = np.empty(len(self._weights))
        one_of_each[self.groups] = steps
        return bool((one_of_each[self.groups] != steps).any())

    def _prox_unevenly(self, v: Array, steps: Array) -> Array:
        """A group's norm r solves `||v / (r + threshold)|| = 1`; Newton's method rises to it."""
        thresholds = steps * self._thresholds()[self.groups]
        squares = (v.reshape(len(v), -1) ** 2).sum(1)
        norms = np.zeros(len(self._weights))
        with np.errstate(divide="ignore", invalid="ignore"):
            for _ in range(100):
                divisors = norms[self.groups] + thresholds
                terms = squares / divisors**2
                total, fall = (np.bincount(self.groups, t) for t in (terms, terms / divisors))
                rise = np.fmax((np.sqrt(total) - 1) * total / fall, 0)
                norms += rise
                if (rise <= 1e-14 * norms).all():
                    break
            own = norms[self.groups]
            kept = np.where(thresholds > 0, own / (own + thresholds), 1.0)
        return v * per_column(kept, v) + 0.0

    def _norms(self, x: Array) -> Array:
        squares = np.square(x).sum(axis=tuple(range(1, x.ndim)))
        return np.sqrt(np.bincount(self.groups, squares))


def _group_numbers(groups: Any) -> Array:
    """Each column's group, numbered from 0."""
    if isinstance(groups, str | Mapping | Set) or not np.iterable(groups):
        raise InputError(f"groups must be labels or lists of columns, not {groups!r}")
    numeric = isinstance(groups, np.ndarray) and groups.ndim == 1 and not groups.dtype.hasobject
    if numeric or not any(map(_is_list, groups)):
        return _label_numbers(groups)
    lists = [list(group) if _is_list(group) else [group] for group in groups]
    sizes, columns = [len(group) for group in lists], np.hstack(lists)
    if 0 in sizes or columns.dtype.kind not in "iu" or columns.min() < 0:
        raise InputError("each group must list one or more column numbers, counted from 0")
    distinct, uses = np.unique(columns, return_counts=True)
    if uses.max() > 1:
        raise InputError(
            f"groups overlap in column {distinct[uses.argmax()]}: "
            "give each group its own copy of that column"
        )
    if distinct[-1] >= len(distinct):
        raise InputError(
            f"column {(distinct != np.arange(len(distinct))).argmax()} is in no group: "
            "give it its own group, with weight 0 to leave it unpenalised"
        )
    return np.repeat(np.arange(len(sizes)), sizes)[np.argsort(columns)]


def _in_label_order(weights: Any, groups: Any) -> Any:
    """A Series of weights goes by the groups' labels, if its index holds labels."""
    index: Any = getattr(weights, "index", None)
    if not hasattr(index, "tolist") or not np.iterable(groups) or iter(groups) is groups:
        return weights
    if any(map(_is_list, groups)):
        return weights
    labels = np.asarray(groups)[np.unique(_label_numbers(groups), return_index=True)[1]].tolist()
    named = Named(index.tolist(), [])
    if not named.applies_to(labels):
        return weights
    return np.asarray(weights)[named.positions(labels, "weights", "group")]


def _is_list(group: Any) -> bool:
    return np.iterable(group) and not isinstance(group, str | bytes)


def _label_numbers(labels: Any) -> Array:
    try:
        return np.unique(np.asarray(labels), return_inverse=True)[1]
    except TypeError:
        raise InputError("group labels must be all numbers or all text, and none missing") from None


@documented
@dataclass(frozen=True)
class Nuclear(WithStrength):
    """`strength` times the sum of the singular values of x. A vector counts as one column.

    Parameters
    ----------
    $strength

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.Nuclear()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)  # for a y with several columns
    >>> penalty.value(np.diag([3.0, -1.0]))
    4.0
    """

    strength: float = 1.0

    def value(self, x: Array) -> float:
        return self.strength * float(_singular_values(x).sum())

    def prox(self, v: Array, step: Array | float) -> Array:
        if not np.isfinite(v).all():  # the SVD would raise, where the run loop reports a status
            return v
        left, values, right = np.linalg.svd(v.reshape(len(v), -1), full_matrices=False)
        values = np.maximum(values - self.strength * np.min(step), 0)
        return ((left * values) @ right).reshape(v.shape)

    def conjugate(self, v: Array) -> float | None:
        return 0.0 if self.strength else None

    def dual_scale(self, v: Array) -> float:
        return scale_within(_singular_values(v), self.strength)


def _singular_values(x: Array) -> Array:
    if not np.isfinite(x).all():
        return np.array([np.inf])
    return np.linalg.svdvals(x.reshape(len(x), -1))
