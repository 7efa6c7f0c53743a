"""The design of a source that is read by rows: a sweep runs a reduction for each request."""

from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.data.layout import spans
from dprox.data.source import Dataset
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.executors import Capacity
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.held import HeldSource, join_pieces
from dprox.engine.plan import Plan
from dprox.engine.reductions import collecting, gradients, statistics
from dprox.engine.reductions.collecting import Collect, TakeLines
from dprox.engine.reductions.departures import DepartureSums
from dprox.engine.reductions.drawing import Draw
from dprox.engine.reductions.gradients import Margins
from dprox.engine.reductions.precise import PreciseSums
from dprox.engine.reductions.rows import RowReader
from dprox.engine.reductions.sketching import Sketching
from dprox.engine.reductions.sweep import Reduction, Sweep, Totals, View
from dprox.engine.reductions.tallies import Tallies
from dprox.engine.sampling import common_columns, sample_rows
from dprox.engine.workers import workers_of
from dprox.errors import InputError
from dprox.solvers.problem import requests
from dprox.solvers.problem.design import Design, Sample, Targets
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.workers import Workers
from dprox.tiles.base import Tile
from dprox.tiles.dense import FEW_VECTORS, DenseTile
from dprox.tiles.operands import Columns

_STRIP = 512  # columns of a Gram matrix that one sweep of fetched columns takes
_VECTOR_BYTES = 48  # of a sampled row's vectors, as drawn and as read
# A reduction, unless no pass is needed, and what makes the answer from its totals.
Step = tuple[Reduction | None, Callable[[Totals], Any]]


class RowDesign(Design):
    """A source, or with a `view` some of its columns, which stay with their blocks."""

    def __init__(
        self,
        executor: Executor,
        plan: Plan,
        read_rows: RowReader,
        training: Array,
        view: View | None = None,
    ) -> None:
        self.executor = executor
        self.plan = plan
        self.shape = plan.shape
        self._read_rows = read_rows
        self._training = training
        self._view = view
        self._tile_type = plan.source.tile_type if plan.shape[1] else DenseTile
        self._blocks: list[int] | None = None  # that sweeps cover, if not all
        self._views: list[Design] = []
        self._parent: tuple[Design, Array] | None = None  # and the columns that these are of it

    @classmethod
    def on_driver(
        cls, tile: Tile, vectors: dict[str, Array], plan: Plan, training: Array, threads: int = 0
    ) -> "RowDesign":
        """A design of its own for fetched data, on the driver's threads."""
        memory, threads = plan.capacity.memory, threads or plan.driver_threads
        source = HeldSource(tile, threads)
        executor = ThreadExecutor(Dataset(source, dict(vectors)), memory, threads)
        own = Plan.of(source, Capacity(1, threads, memory), plan.width, training.shape[1])
        own = replace(own, in_memory=True, on_driver=True, state_bytes=plan.state_bytes)
        return cls(executor, own, RowReader(training.shape[1]), training)

    def as_columns_of(self, parent: Design, columns: Array) -> "RowDesign":
        self._parent = parent, columns
        return self

    def recipe(self, threads: int) -> Callable[[], Design]:
        assert isinstance(self.plan.source, HeldSource)
        given = self.plan.source.tile, self.vectors, self.plan, self._training
        return partial(RowDesign.on_driver, *given, threads)

    @property
    def limits(self) -> Limits:
        return self.plan.limits

    @property
    def workers(self) -> Workers:
        return self._parent[0].workers if self._parent else workers_of(self.executor, self.plan)

    @cached_property
    def targets(self) -> Targets:
        if self._parent:
            return self._parent[0].targets
        job = collecting.SummariseTargets(self._read_rows)
        return job.finish(self.executor.run(job))

    @cached_property
    def shares(self) -> Array:
        weights = self._training @ self.targets.part_weights
        if not weights.all():
            rows = "the training rows of a fold" if weights[0] else "all rows"
            raise InputError(f"sample_weight is zero for {rows}: some weight must be non-zero")
        return self._training / weights[:, None]

    @cached_property
    def target_shift(self) -> Array:
        return self.targets.means(self.shares[0])

    @property
    def shift(self) -> Array:
        # The parent may wait for a pass that fits share, and so must not be asked under the lock
        # that Python 3.11's `cached_property` has for all instances.
        if self.shape[1] and self._parent:
            return self._parent[0].shift[self._parent[1]]
        return self._own_shift

    @cached_property
    def _own_shift(self) -> Array:
        if not self.shape[1]:
            return np.empty(0)
        return self._take(self.targets.first_rows)[0].rough_centre()

    @cached_property
    def vectors(self) -> dict[str, Array]:
        if self._parent:
            return self._parent[0].vectors
        return collecting.join_vectors(self.without_columns()._collect(collecting.pick_rows))

    def sweep(self, *asked: requests.Request | Reduction) -> list[Any]:
        steps = [self._step(request) for request in asked]
        totals = self._reduce([reduction for reduction, _ in steps if reduction])
        return [finish(totals.pop(0) if reduction else ()) for reduction, finish in steps]

    def points_per_pass(self, request: requests.Gradients) -> int:
        if self._can_share(request):
            return len(request.points)
        n_columns = len(Columns(request.columns, self.shape[1]))
        return self.plan.points_per_pass(n_columns, self._in_float32(request))

    def sum_rows(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        margins = Margins(points, self.shape[1])
        total: Array = self._reduce([collecting.RowSums(function, margins, self.plan.n_parts)])[0][
            0
        ]
        return total

    def tally(self, tallies: Tallies, points: Points) -> Array:
        return tallies.finish(self._reduce([tallies])[0])

    def margins(self, points: Points) -> Array:
        """Points x width x rows. `NotFinite` is raised if any entry of X is not finite."""
        margins = partial(collecting.finite_margins, Margins(points, self.shape[1]))
        return np.concatenate(self._collect(margins), axis=2)

    def gram_in_strips(self, known: int, groups: Array) -> Array:
        """Of all these fetched columns, which it then frees. Strips keep the totals small."""
        lead = 1 + len(self.target_shift)
        size = lead + self.shape[1]
        out = np.empty((len(groups), size - known, size))
        for first, last in spans(known, size, max(_STRIP, lead)):
            (strip,) = self.sweep(requests.GramMatrices(np.arange(last - lead), first, groups))
            out[:, first - known : last - known, :last] = strip
            out[:, : first - known, first:last] = strip[:, :, known:first].transpose(0, 2, 1)
        self.close()
        return out

    def on_blocks(self, blocks: list[int], executor: Executor | None = None) -> "RowDesign":
        """A twin whose sums cover only these blocks, perhaps through another executor."""
        twin = copy(self)
        twin.executor, twin._blocks = executor or self.executor, blocks
        return twin.as_columns_of(self, np.arange(self.shape[1]))

    def without_columns(self) -> "RowDesign":
        return self._viewed(self._view_of(NO_COLUMNS), NO_COLUMNS)

    def sample(self, n_rows: int) -> tuple[Design, Array] | None:
        if not n_rows or (rows := sample_rows(self.plan.source, n_rows)) is None:
            return None
        tile, vectors = self._take(rows)
        vectors["part"] = np.zeros_like(vectors["part"])
        if not vectors["weight"].any():
            return None
        return RowDesign.on_driver(tile, vectors, self.plan, np.ones((1, 1))), common_columns(tile)

    def drawable_share(self) -> float:
        if self._parent or self.plan.on_driver:
            return 0.0
        row_bytes = self.plan.nbytes / self.shape[0] + _VECTOR_BYTES
        return self.plan.working_bytes / 3 / row_bytes / self.shape[0]

    def drop_views(self) -> None:
        while self._views:
            self._views.pop().close()

    def close(self) -> None:
        self.drop_views()
        if self._view:
            self.executor.drop(self._view.name)
        elif self.plan.on_driver:
            self.executor.close()
            assert isinstance(self.plan.source, HeldSource)
            self.plan.source.release()
        else:
            self.executor.drop(self._read_rows.name)

    def _step(self, request: requests.Request | Reduction) -> Step:
        reduction: Any
        match request:
            case Reduction():
                reduction = request
            case requests.KeepColumns(columns):
                return self._keeping(columns)
            case requests.FetchColumns(columns):
                return self._fetching(columns)
            case requests.SketchRows():
                reduction = Sketching(request)
            case requests.DrawRows(rate):
                draw = Draw(rate, self.shape[1], self._tile_type.sparse)
                return draw, lambda totals: self.sample_of(*draw.sample(totals), rate)
            case requests.GramMatrices(columns, known, groups) if self._fetches(columns):
                reduction, fetched = self._keeping(columns)
                return reduction, lambda totals: fetched(totals).gram_in_strips(known, groups)
            case requests.GramMatrices(columns, known, groups):
                chosen, shifts = (
                    Columns(columns, self.shape[1]),
                    (self.shift[columns], self.target_shift),
                )
                reduction = statistics.GramSums(chosen, *shifts, known, groups, self._tile_type)
            case requests.Gradients(_, points) if self._can_share(request):
                reduction = gradients.SharedGradients(
                    points, self.shares, self.shift, self.target_shift
                )
            case requests.Gradients(loss, points, _, wanted):
                chosen, single = Columns(wanted, self.shape[1]), self._in_float32(request)
                reduction = gradients.GradientSums(
                    loss, points, self.shares, chosen, self._tile_type, single
                )
            case requests.PreciseGradients(loss, points, centres):
                reduction = PreciseSums(loss, points, self.shares, centres)
            case requests.Departures():
                reduction = DepartureSums(request, self.shares, self.shape[1])
            case requests.ColumnMoments():
                reduction = statistics.MomentSums(self.shift, self.plan.n_parts, self._tile_type)
            case requests.Hessian(loss, point, columns, stride, double):
                chosen = Columns(columns, self.shape[1])
                single = not double and self.plan.source.dtype != np.float64
                along = chosen, self.shift[columns], stride
                reduction = statistics.HessianSums(
                    loss, point, self.shares, *along, self._tile_type, single
                )
        return reduction, reduction.finish

    def _keeping(self, columns: Array) -> Step:
        chosen = Columns(columns, self.shape[1])
        if chosen.whole:
            self.executor.cache_blocks |= bool(len(chosen)) and self.plan.caches_blocks(True)
            return None, lambda totals: self
        if self._fetches(columns):
            collect = Collect(partial(collecting.pick_columns, chosen))
            return collect, lambda totals: self._fetched(collect.finish(totals), columns)
        return self._copying(columns)

    def _copying(self, columns: Array) -> Step:
        chosen, view = Columns(columns, self.shape[1]), self._view_of(columns)
        keep, kept = collecting.Keep(chosen, view), self._viewed(view, columns)
        self._views.append(kept)
        return keep, lambda totals: kept._measured(keep.finish(totals))

    def _fetching(self, columns: Array) -> Step:
        """Turning rows into columns takes a copy, so a large set is kept and turned in slices."""
        nbytes, room = len(columns) * self.plan.column_bytes, self.plan.working_bytes / 8
        if nbytes <= room:
            collect = Collect(partial(collecting.pick_columns, Columns(columns, self.shape[1])))
            return collect, lambda totals: Tile.stack(collect.finish(totals)).transposed()
        # Even of all columns: cached blocks would stay beside the turned ones, and a copy is freed.
        copies = self.plan.source.sparse and not (self.plan.in_memory or self.executor.cache_blocks)
        # Kept columns are sliced where they are, since a pass over them reads nothing.
        first = np.arange(self.shape[1]) if self._view and not self._tile_type.sparse else columns
        reduction, kept = self._copying(columns) if copies else self._keeping(first)

        def in_slices(totals: Totals) -> Tile:
            view: RowDesign = kept(totals)
            wanted = columns if view is self else np.arange(len(columns))
            turned = view.plan.column_bytes * len(columns)
            # A slice is copied a few times over, and more of them cost little among kept columns.
            held = 4 * turned if view is self and self._view else turned
            slices = np.array_split(wanted, min(int(held // room) + 1, len(wanted)))
            picks = (partial(collecting.pick_columns, Columns(s, view.shape[1])) for s in slices)

            def pieces() -> Iterator[Tile]:
                yield from (Tile.stack(view._collect(pick)).transposed() for pick in picks)
                if view is not self:  # now, since sparse pieces are joined after the last
                    view.close()
                return_freed_memory()

            with closing(view) if view is not self else nullcontext():
                return join_pieces(pieces(), len(columns), turned > self.limits.cache_bytes)

        return reduction, in_slices

    def _reduce(self, reductions: list[Reduction]) -> list[Totals]:
        if not reductions:
            return []
        plan, wanted = self.plan, max(reduction.tile_rows for reduction in reductions)
        tile_rows = plan.tile_lines(wanted, sum(reduction.row_bytes for reduction in reductions))
        source_rows = Plan.of(plan.source, plan.capacity).tile_lines() if self._view else tile_rows
        job = Sweep(reductions, self._read_rows, self._view, tile_rows, source_rows)
        totals = self.executor.run(job, self._blocks)
        if plan.tight:
            return_freed_memory()
        return totals

    def _collect(self, function: Callable[..., object]) -> list[Any]:
        reduction = Collect(function)
        return reduction.finish(self._reduce([reduction])[0])

    def _in_float32(self, request: requests.Gradients) -> bool:
        many = request.points.intercepts.size > FEW_VECTORS
        return request.rough and self._tile_type.single_rounding > 0 and many

    def _can_share(self, request: requests.Gradients) -> bool:
        """Whether the points far outnumber their columns, whose products with the data fit."""
        loss, points, _, columns = request
        if not (self._in_float32(request) and loss.quadratic and columns is None):
            return False
        entries = self.plan.n_parts * (len(points.columns) + 2) * self.shape[1]
        few = len(points.columns) + 16 < 0.8 * points.intercepts.size
        return few and self.plan.total_fits(entries)

    def _take(self, rows: Array) -> tuple[Tile, dict[str, Array]]:
        return TakeLines(rows, self._read_rows).run(self.executor, self.plan.source.bounds)

    def _fetches(self, columns: Array) -> bool:
        fits = len(columns) * self.plan.column_bytes <= self.plan.working_bytes / 4
        few = len(columns) < (self.limits.candidates or self.shape[1])
        return self.plan.fetches and fits and few

    def _fetched(self, pieces: list[Tile], columns: Array) -> "RowDesign":
        child = RowDesign.on_driver(Tile.stack(pieces), self.vectors, self.plan, self._training)
        self._views.append(child)
        return child.as_columns_of(self, columns)

    def sample_of(self, tile: Tile, vectors: dict[str, Array], rate: float) -> Sample | None:
        if not (self._training @ np.bincount(vectors["part"], minlength=self.plan.n_parts)).all():
            return None
        self._views.append(RowDesign.on_driver(tile, vectors, self.plan, self._training))
        return Sample(self._views[-1], rate)

    def _view_of(self, columns: Array) -> View:
        absolute = self._view.columns.indices[columns] if self._view else columns
        return View(Columns(absolute, self.plan.source.shape[1]))

    def _viewed(self, view: View, columns: Array) -> "RowDesign":
        plan = replace(self.plan, shape=(self.shape[0], len(columns)), nbytes=0, in_memory=True)
        child = RowDesign(self.executor, plan, self._read_rows, self._training, view)
        return child.as_columns_of(self, columns)

    def _measured(self, nbytes: int) -> "RowDesign":
        self.plan = replace(self.plan, nbytes=nbytes)
        return self
