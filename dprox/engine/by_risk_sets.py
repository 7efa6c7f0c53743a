"""The design of a Cox fit, whose loss is not a sum over rows.

The margins come first, from kept or fetched columns if there are any. The driver finds the loss and
the baseline hazard from them, and with that one pass takes the gradients.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.engine.by_columns import ColumnDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.cohort import Cohort, UnitMargins
from dprox.engine.reductions.collecting import Collect
from dprox.engine.reductions.gradients import Margins
from dprox.engine.reductions.pooling import Pooling
from dprox.engine.reductions.risks import CoxGradients, CoxHessian, Products
from dprox.losses.risk_kernels import differences
from dprox.solvers.problem import requests
from dprox.solvers.problem.design import Design, Sample, Sums, Targets
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.workers import Workers
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.dense import FEW_VECTORS, DenseTile
from dprox.tiles.operands import Columns

_THREADED_UNITS = 30_000  # below this, an evaluation is too short to gain from threads
# In a Hessian, for each dense column. On 400 x 4,000 (benchmarks/survival.py), a quarter as many
# take 25% more Newton steps, and four times as many save 5%. Sparse columns are cheap beside them.
_SPANS, _FEWEST_SPANS, _MOST_SPANS = 0.25, 8, 2048
_PILOT_EVENTS, _EVENTS_PER_COLUMN = 256, 8  # the fewest that a sample should have
_USUAL_RATE = 1 / 8  # of a sample that is short of events
# What a pass is asked, or None, and what makes the answer from its reply.
Step = tuple[Any, Callable[[Any], Any]]


class CoxDesign(Design):
    """Answers for the loss itself, and leaves all else to the design that it wraps."""

    def __init__(self, base: Design, cohort: Cohort | None = None) -> None:
        assert isinstance(base, RowDesign | ColumnDesign)
        self.shape, self._base, self._cohort = base.shape, base, cohort or Cohort(base)
        self._kept: list[tuple[Array, CoxDesign]] = []
        self._fetched: list[tuple[Array, weakref.ref[Tile]]] = []  # the solver frees them
        self._samples: list[CoxDesign] = []
        self._closed = False

    @cached_property
    def limits(self) -> Limits:
        """A pilot fit needs many events. The other uses of its rows need a sum over rows."""
        limits, events_per_row = self._base.limits, self._cohort.n_events / self.shape[0]
        tall = limits.density == 1 and not limits.wide
        eventful = limits.pilot_rows * events_per_row >= _PILOT_EVENTS
        pilot_rows = limits.pilot_rows if tall and eventful else 0
        points = min(limits.points, self._cohort.most_points)
        return limits._replace(pilot_rows=pilot_rows, points=points)

    @property
    def workers(self) -> Workers:
        return self._base.workers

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

    def points_per_pass(self, request: requests.Gradients) -> int:
        return min(self._base.points_per_pass(request), self._cohort.most_points)

    def sum_rows(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        return self._base.sum_rows(function, points)

    def without_columns(self) -> Design:
        return CoxDesign(self._base.without_columns(), self._cohort)

    def sample(self, n_rows: int) -> tuple[Design, Array] | None:
        drawn = self._base.sample(n_rows)
        if drawn is None or not _has_events(drawn[0]):
            return None
        return CoxDesign(drawn[0]), drawn[1]

    def recipe(self, threads: int) -> Callable[[], Design]:
        return partial(_made, self._base.recipe(threads))

    def drawable_share(self) -> float:
        """It is the events in a sample that make it a guide."""
        share = self._base.drawable_share()
        events = min(share, _USUAL_RATE) * self._cohort.n_events
        return share if events >= _EVENTS_PER_COLUMN * self.shape[1] else 0.0

    def drop_views(self) -> None:
        self._kept.clear()
        self._samples.clear()
        self._base.drop_views()

    def close(self) -> None:
        self._closed = True
        self._base.close()

    def sweep(self, *asked: requests.Request) -> list[Any]:
        """Without columns at hand to give the margins, this reads theirs in a pass before."""
        points = [own for request in asked if (own := _points_of(request))]
        margins = iter(self._margins(Points.joined(*points)) if points else ())
        steps = [self._step(request, margins) for request in asked]
        replies = iter(self._base.sweep(*(own for own, _ in steps if own is not None)))
        return [finish(None if own is None else next(replies)) for own, finish in steps]

    def _step(self, request: requests.Request, margins: Iterator[UnitMargins]) -> Step:
        match request:
            case requests.Gradients():
                return self._gradients(request, list(islice(margins, len(request.points))))
            case requests.Hessian():
                return self._hessian(request, next(margins).margins)
            case requests.KeepColumns(columns):
                return request, partial(self._keep, columns)
            case requests.FetchColumns(columns) if isinstance(self._base, RowDesign):
                return request, partial(self._note_fetched, columns)
            case requests.DrawRows():
                return request, self._note_sample
        return request, lambda reply: reply

    def _keep(self, columns: Array, view: Design) -> Design:
        if view is self._base:
            return self
        self._kept.append((columns, CoxDesign(view, self._cohort)))
        return self._kept[-1][1]

    def _note_fetched(self, columns: Array, tile: Tile) -> Tile:
        self._fetched = [(columns, weakref.ref(tile))]
        return tile

    def _note_sample(self, sample: Sample | None) -> Sample | None:
        if sample is None or not _has_events(sample.design):
            return None
        self._samples.append(CoxDesign(sample.design))
        return sample._replace(design=self._samples[-1])

    def _margins(self, points: Points) -> Iterable[UnitMargins]:
        base, cohort, points = self._base, self._cohort, points.trimmed()
        self._kept = [(columns, view) for columns, view in self._kept if not view._closed]
        for columns, view in self._kept:
            if np.isin(points.columns, columns).all():
                return view._margins(points.within(columns))
        for columns, reference in self._fetched:
            if (tile := reference()) is not None and np.isin(points.columns, columns).all():
                batches = points.within(columns).batches(cohort.most_row_points)
                return list(chain(*(cohort.of_rows(self._combined(tile, own)) for own in batches)))
        if base.shape[1] and not len(points.columns):
            return CoxDesign(base.without_columns(), cohort)._margins(points)
        if isinstance(base, ColumnDesign):
            return cohort.of_rows(base.margins(points, check_all=False)[:, 0])
        margins = Margins(points, self.shape[1])
        if cohort.n_pools:
            return cohort.of_pools(*base.sweep(Pooling(margins, cohort.pool, cohort.n_pools)))
        (pieces,) = base.sweep(Collect(margins))
        return cohort.of_rows(np.concatenate(pieces, axis=2)[:, 0])

    def _combined(self, tile: Tile, points: Points) -> Array:
        """Points x rows, from a tile whose lines are the columns."""
        sums = tile.zero_sums(len(points), self.shape[0])
        tile.rmatmul(np.ascontiguousarray(points.on(np.arange(tile.shape[0])).coefs[..., 0]), sums)
        margins = np.array(each_sum(sums)[: len(points)])
        margins += points.intercepts
        if "offset" in self.vectors:
            margins += self.vectors["offset"].T
        return margins

    def _gradients(self, request: requests.Gradients, margins: list[UnitMargins]) -> Step:
        """Rows get the baseline hazard with the pass. Panels of columns get the derivatives."""
        base, cohort, (_, points, rough, columns) = self._base, self._cohort, request
        by_rows = isinstance(base, RowDesign)
        tile_type = base.plan.source.tile_type if self.shape[1] else DenseTile
        single = rough and tile_type.single_rounding > 0 and len(points) > FEW_VECTORS
        vectors = np.empty((len(points), cohort.n_periods if by_rows else self.shape[0]))
        norms, losses = np.empty((len(points), 3)), [dict[str, Any]() for _ in margins]
        self._samples = [own for own in self._samples if not own._closed]
        samples = [] if rough or columns is not None else self._samples
        sampled = [(own._cohort, list(own._margins(points))) for own in samples]

        @np.errstate(all="ignore")
        def evaluate(k: int) -> None:
            fold, point = points.folds[k], margins[k]
            sets = cohort.folds.of_fold(fold)
            risks = sets.at(point.margins)
            losses[k]["value"] = cohort.loss(fold, risks, point)
            if not rough:
                losses[k]["part_losses"] = cohort.part_losses(fold, risks, point)
            if by_rows:
                vectors[k] = risks.log_baseline()
            else:
                norms[k] = differences(risks.expected, sets.event_weight, sets.weight, vectors[k])
            if sampled:
                discounts = (own.discount(cohort, fold, at[k], vectors[k]) for own, at in sampled)
                losses[k]["discount"] = min(discounts)

        def with_losses(found: Iterable[Sums]) -> Iterator[Sums]:
            return (sums._replace(**own) for own, sums in zip(losses, found, strict=False))

        def of_panels(reply: tuple[Array, float]) -> Iterator[Sums]:
            return with_losses(
                Sums(np.empty(0), 0.0, own[:, None], np.array([total]), rms, reply[1] * rms, high)
                for own, (total, rms, high) in zip(reply[0], norms.tolist(), strict=True)
            )

        if len(margins[0].margins) < _THREADED_UNITS or len(points) == 1:
            list(map(evaluate, range(len(points))))
        else:
            with ThreadPoolExecutor(self.limits.driver_threads) as pool:
                list(pool.map(evaluate, range(len(points))))
        if not by_rows:
            return Products(vectors, columns, single), of_panels
        chosen = Columns(columns, self.shape[1])
        hazards = Margins(points, len(chosen)), vectors, cohort.period, self.shares[points.folds]
        return CoxGradients(*hazards, chosen, tile_type, single), with_losses

    def _hessian(self, request: requests.Hessian, margins: Array) -> Step:
        base, point, columns = self._base, request.point.trimmed(), request.columns
        n_spans = _FEWEST_SPANS + int(_SPANS * len(columns) * self.limits.density**0.5)
        room = min(max(self.limits.hessian_entries // (len(columns) + 1), 1), _MOST_SPANS)
        hazards = self._cohort.folds.of_fold(point.folds[0]).hazards(margins, n_spans, room)
        of_rows = hazards, self._cohort.period, self.shares[point.folds[0]]

        def reduction(rows: RowDesign, point: Points, columns: Array) -> CoxHessian:
            along = Columns(columns, rows.shape[1]), rows.shift[columns], request.stride
            tile_type = rows.plan.source.tile_type
            return CoxHessian(Margins(point, rows.shape[1]), *of_rows, *along, tile_type)

        if isinstance(base, RowDesign):
            return reduction(base, point, columns), lambda reply: reply
        with closing(base.keep(used := np.union1d(columns, point.columns))) as view:
            assert isinstance(view, RowDesign)
            (hessian,) = view.sweep(reduction(view, point.within(used), used.searchsorted(columns)))
        return None, lambda _: hessian


def _has_events(design: Design) -> bool:
    return bool(design.vectors["target"][:, 1] @ design.vectors["weight"])


def _made(recipe: Callable[[], Design]) -> Design:
    return CoxDesign(recipe())


def _points_of(request: requests.Request) -> Points | None:
    """The points whose margins a request needs, numbered as in the design."""
    match request:
        case requests.Gradients(_, points, _, columns):
            return points if columns is None else points.renumbered(columns[points.columns])
        case requests.Hessian(_, point):
            return point
    return None
