"""The design of a Cox fit, whose loss is not a sum over rows.

The rows' margins come to the driver, from kept columns if there are any. It turns them into
derivatives, and one pass multiplies the data with those.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.engine.by_columns import ColumnDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.collecting import Collect
from dprox.engine.reductions.gradients import Margins
from dprox.engine.reductions.risks import CoxHessian, Products
from dprox.errors import InputError
from dprox.losses.cox import FoldRiskSets
from dprox.losses.risk_kernels import differences
from dprox.solvers.problem import requests
from dprox.solvers.problem.design import Design, Sums, Targets
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.tiles.base import each_sum
from dprox.tiles.dense import FEW_VECTORS
from dprox.tiles.operands import Columns

_RISK_SET_BYTES = 16  # for each row
_POINT_BYTES = 32  # for each row: its margins, their pieces and derivatives
_THREADED_ROWS = 30_000  # below this, NumPy's calls are too short to gain from threads
# In a Hessian, for each dense column. On the wide case of benchmarks/survival.py, a quarter as many
# take 25% more Newton steps, and four times as many save 5%. Sparse columns are cheap beside them.
_PERIODS, _FEWEST_PERIODS, _MOST_PERIODS = 0.25, 8, 2048
# What a pass is asked, or None, and what makes the answer from its reply.
Step = tuple[Any, Callable[[Any], Any]]


def _risk_sets(design: RowDesign | ColumnDesign) -> FoldRiskSets:
    target, weight, part = (design.vectors[name] for name in ("target", "weight", "part"))
    if not target[:, 1] @ weight:
        raise InputError("y has no event in a row with weight: every time is censored.")
    if design.vectors.get("offset", weight).size > len(weight):
        raise InputError("For the Cox loss, offset must have one column.")
    room = design.plan.working_bytes // 8 // (_RISK_SET_BYTES * len(weight))
    return FoldRiskSets(target, weight, part, design.shares, max(room, 2))


class _Sums(Sums):
    """A held-out part costs an evaluation, so it waits until a solution's losses are read."""

    of_parts: Callable[[], Array]

    @cached_property
    def part_losses(self) -> Array:  # type: ignore[override]
        return self.of_parts()


class CoxDesign(Design):
    """Answers for the loss itself, and leaves all else to the design that it wraps."""

    def __init__(self, base: Design, losses: FoldRiskSets | None = None) -> None:
        assert isinstance(base, RowDesign | ColumnDesign)
        self.shape, self._base, self._losses = base.shape, base, losses or _risk_sets(base)
        self._kept: list[tuple[Array, CoxDesign]] = []
        self._closed = False

    @cached_property
    def limits(self) -> Limits:
        """A sample of the rows has other risk sets."""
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
        losses, folds = self._losses, request.points.folds
        slopes, sums = np.empty_like(margins), np.empty((len(folds), 4))

        @np.errstate(all="ignore")
        def differentiate(k: int) -> None:
            sets = losses.of_fold(folds[k])
            risks = sets.at(margins[k])
            moments = differences(risks.expected, sets.event_weight, sets.weight, slopes[k])
            sums[k] = risks.value, *moments

        def finish(reply: tuple[Array, float]) -> Iterator[Sums]:
            for k, gradient in enumerate(each_sum(reply[0])[: len(folds)]):
                value, total, rms, norm16 = sums[k].tolist()
                given = gradient[:, None], np.array([total]), rms, reply[1] * rms, norm16
                own = _Sums(np.empty(0), value, *given)
                own.of_parts = partial(losses.part_losses, folds[k], value, margins[k])
                yield own

        if self.shape[0] < _THREADED_ROWS or len(folds) == 1:
            list(map(differentiate, range(len(folds))))
        else:
            with ThreadPoolExecutor(self.limits.driver_threads) as pool:
                list(pool.map(differentiate, range(len(folds))))
        if not self.shape[1]:
            return None, lambda _: finish((np.empty((len(folds), 0)), 0.0))
        source, single = self._base.plan.source, request.rough and len(folds) > FEW_VECTORS
        return Products(slopes, request.columns, self.shape[1], source.tile_type, single), finish

    def _hessian(self, request: requests.Hessian, margins: Array) -> Step:
        base, point, columns = self._base, request.point, request.columns
        n_periods = _FEWEST_PERIODS + int(_PERIODS * len(columns) * self.limits.density**0.5)
        room = self.limits.hessian_entries // (len(columns) + 1)
        hazards = self._losses.of_fold(point.folds[0]).hazards(
            margins, n_periods, min(max(room, 1), _MOST_PERIODS)
        )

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
