"""The design of a Cox fit, whose loss is not a sum over rows.

The rows' margins come to the driver, from kept columns if there are any. It turns them into
derivatives, and one pass multiplies the data with those.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.engine.by_columns import ColumnDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.collecting import Collect
from dprox.engine.reductions.gradients import Margins, point_sums
from dprox.engine.reductions.risks import CoxHessian, Products
from dprox.engine.reductions.weighing import weigh
from dprox.errors import InputError
from dprox.losses.cox import RiskSets
from dprox.solvers.problem import requests
from dprox.solvers.problem.design import Design, Sums, Targets
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.tiles.dense import FEW_VECTORS
from dprox.tiles.operands import Columns

_RISK_SET_BYTES = 48  # for each row
_POINT_BYTES = 32  # for each row: its margins, their pieces and derivatives
_THREADED_ROWS = 30_000  # below this, NumPy's calls are too short to gain from threads
# In a Hessian, for each dense column. On the wide case of benchmarks/survival.py, a quarter as many
# take 25% more Newton steps, and four times as many save 5%. Sparse columns are cheap beside them.
_PERIODS, _FEWEST_PERIODS, _MOST_PERIODS = 0.25, 8, 2048
# What a pass is asked, or None, and what makes the answer from its reply.
Step = tuple[Any, Callable[[Any], Any]]


class FoldLosses:
    """The loss of any parts of the rows. A fit's designs share it."""

    def __init__(self, design: RowDesign | ColumnDesign) -> None:
        self.vectors, self.shares = design.vectors, design.shares
        self._part_weights = design.targets.part_weights
        (time, event), weight = self.vectors["target"].T, self.vectors["weight"]
        if not event @ weight:
            raise InputError("y has no event in a row with weight: every time is censored.")
        if self.vectors.get("offset", weight).size > len(weight):
            raise InputError("For the Cox loss, offset must have one column.")
        self._order = np.argsort(-time, kind="stable")
        self._order = self._order[weight[self._order] > 0]
        room = design.plan.working_bytes // 2 // (_RISK_SET_BYTES * len(time))
        self._of_parts = lru_cache(max(room, 2))(partial(_risk_sets, self.vectors, self._order))

    def of_fold(self, fold: int) -> RiskSets:
        return self._of_parts(tuple(self.shares[fold] > 0))

    def spread(self, fold: int, value: float) -> Array:
        """A fold's loss, shared among its training parts by their weights."""
        return value * self.shares[fold] * self._part_weights

    def with_held_out(self, fold: int, margins: Array, spread: Array) -> Array:
        """The loss of a held-out part is what it adds to that of the training rows.

        Unlike the loss of the part alone, this needs no more than one row in it: see Verweij and
        van Houwelingen (1993), "Cross-validation in survival analysis".
        """
        trains, losses = self.shares[fold] > 0, spread.copy()
        for part in np.flatnonzero(~trains & (self._part_weights > 0)):
            both = self._of_parts(tuple(trains | (np.arange(len(trains)) == part)))
            losses[part] = both.value(margins) - spread.sum()
        return losses


def _risk_sets(vectors: dict[str, Array], order: Array, parts: tuple[bool, ...]) -> RiskSets:
    rows = order[np.array(parts)[vectors["part"][order]]]
    return RiskSets(vectors["target"], vectors["weight"], rows)


class _Sums(Sums):
    """A held-out part costs an evaluation, so it waits until a solution's losses are read."""

    with_held_out: Callable[[Array], Array]

    @cached_property
    def part_losses(self) -> Array:  # type: ignore[override]
        return self.with_held_out(self[0])


class CoxDesign(Design):
    """Answers for the loss itself, and leaves all else to the design that it wraps."""

    def __init__(self, base: Design, losses: FoldLosses | None = None) -> None:
        assert isinstance(base, RowDesign | ColumnDesign)
        self.shape, self._base, self._losses = base.shape, base, losses or FoldLosses(base)
        self._kept: list[tuple[Array, CoxDesign]] = []
        self._closed = False

    @cached_property
    def limits(self) -> Limits:
        """A sample of the rows has other risk sets, and descent needs a sum over rows."""
        limits = self._base.limits
        points = min(limits.points, self._most_points)
        return limits._replace(pilot_rows=0, fetch_bytes=0, points=points)

    @property
    def shares(self) -> Array:
        return self._base.shares

    @property
    def targets(self) -> Targets:
        return self._base.targets

    @property
    def vectors(self) -> dict[str, Array]:
        return self._base.vectors

    @property
    def shift(self) -> Array:
        return self._base.shift

    @property
    def target_shift(self) -> Array:
        return self._base.target_shift

    @property
    def _most_points(self) -> int:
        return max(self._base.plan.working_bytes // 2 // (_POINT_BYTES * self.shape[0]), 1)

    def points_per_pass(self, request: requests.Gradients) -> int:
        return min(self._base.points_per_pass(request), self._most_points)

    def sum_rows(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        return self._base.sum_rows(function, points)

    def without_columns(self) -> Design:
        return CoxDesign(self._base.without_columns(), self._losses)

    def drop_views(self) -> None:
        self._kept.clear()
        self._base.drop_views()

    def close(self) -> None:
        self._closed = True
        self._base.close()

    def sweep(self, *asked: requests.Request) -> list[Any]:
        """Without kept columns to give the margins, this reads their columns in a pass before."""
        points = [own for request in asked if (own := _points_of(request))]
        margins = self._margins(Points.joined(*points)) if points else np.empty(0)
        pieces = iter(np.split(margins, np.cumsum([len(own) for own in points], dtype=int)))
        steps = [self._step(request, pieces) for request in asked]
        replies = iter(self._base.sweep(*(own for own, _ in steps if own is not None)))
        return [finish(None if own is None else next(replies)) for own, finish in steps]

    def _step(self, request: requests.Request, margins: Iterator[Array]) -> Step:
        match request:
            case requests.Gradients():
                return self._gradients(request, next(margins))
            case requests.Hessian():
                return self._hessian(request, next(margins)[0])
            case requests.KeepColumns(columns):
                return request, partial(self._keep, columns)
        return request, lambda reply: reply

    def _keep(self, columns: Array, view: Design) -> Design:
        if view is self._base:
            return self
        self._kept.append((columns, CoxDesign(view, self._losses)))
        return self._kept[-1][1]

    def _margins(self, points: Points) -> Array:
        """Points x rows."""
        base, points = self._base, points.trimmed()
        self._kept = [(columns, view) for columns, view in self._kept if not view._closed]
        for columns, view in self._kept:
            if np.isin(points.columns, columns).all():
                return view._margins(points.within(columns))
        if not len(points.columns):
            offset = self.vectors.get("offset", np.zeros((self.shape[0], 1)))
            return points.intercepts + offset.T
        if isinstance(base, ColumnDesign):
            return base.margins(points, check_all=False)[:, 0]
        (pieces,) = base.sweep(Collect(Margins(points, self.shape[1])))
        return np.concatenate(pieces, axis=2)[:, 0]

    def _gradients(self, request: requests.Gradients, margins: Array) -> Step:
        losses, folds, rows = self._losses, request.points.folds, self.vectors
        shares, slopes = self.shares[folds], np.zeros((len(folds), 1, self.shape[0]))
        sums = np.empty((len(folds), shares.shape[1] + 3))

        @np.errstate(all="ignore")
        def differentiate(k: int) -> None:
            value = losses.of_fold(folds[k]).value_and_derivative(margins[k], slopes[k, 0])
            own, no_values = slice(k, k + 1), np.empty((1, 0, self.shape[0]))
            sums[own] = weigh(no_values, slopes[own], rows["weight"], rows["part"], shares[own])
            sums[k, :-3] = losses.spread(folds[k], value)

        def finish(reply: tuple[Array, float]) -> Iterator[Sums]:
            for k, plain in enumerate(point_sums(sums, reply[0], shares, reply[1])):
                own = _Sums(*plain)
                own.with_held_out = partial(losses.with_held_out, folds[k], margins[k])
                yield own

        if self.shape[0] < _THREADED_ROWS or len(folds) == 1:
            list(map(differentiate, range(len(folds))))
        else:
            with ThreadPoolExecutor(self.limits.driver_threads) as pool:
                list(pool.map(differentiate, range(len(folds))))
        if not self.shape[1]:
            return None, lambda _: finish((np.empty((len(folds), 0)), 0.0))
        source, single = self._base.plan.source, request.rough and len(folds) > FEW_VECTORS
        return Products(
            slopes[:, 0], request.columns, self.shape[1], source.tile_type, single
        ), finish

    def _hessian(self, request: requests.Hessian, margins: Array) -> Step:
        base, point, columns = self._base, request.point, request.columns
        n_periods = _FEWEST_PERIODS + int(_PERIODS * len(columns) * self.limits.density**0.5)
        room = self.limits.hessian_entries // (len(columns) + 1)
        hazards = self._losses.of_fold(point.folds[0]).hazards(
            margins, n_periods, min(max(room, 1), _MOST_PERIODS)
        )
        hazards.expected[:] *= self.shares[point.folds[0]].max()

        def reduction(rows: RowDesign, columns: Array) -> CoxHessian:
            along = Columns(columns, rows.shape[1]), rows.shift[columns], request.stride
            return CoxHessian(hazards, *along, rows.plan.source.tile_type)

        if isinstance(base, RowDesign):
            return reduction(base, columns), lambda reply: reply
        with closing(base.keep(columns)) as view:
            assert isinstance(view, RowDesign)
            (hessian,) = view.sweep(reduction(view, np.arange(len(columns))))
        return None, lambda _: hessian


def _points_of(request: requests.Request) -> Points | None:
    """The points whose margins a request needs, numbered as in the design."""
    match request:
        case requests.Gradients(_, points, _, columns):
            return points if columns is None else points.renumbered(columns[points.columns])
        case requests.Hessian(_, point):
            return point
    return None
