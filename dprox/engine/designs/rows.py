"""The design of a source that is read by rows: every question is a reduction on a sweep."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.data.layout import spans
from dprox.data.source import Dataset
from dprox.engine.designs.held import Held
from dprox.engine.designs.queue import Answer, Queue
from dprox.engine.designs.sampling import common_columns, sample_rows
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.executors import Capacity
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.plan import Plan
from dprox.engine.reductions.collecting import (
    Collect,
    Keep,
    Scores,
    SummariseTargets,
    TakeLines,
    finite_margins,
    join_vectors,
    pick_columns,
    pick_rows,
)
from dprox.engine.reductions.gradients import Gradients, Margins, SharedGradients
from dprox.engine.reductions.precise import PreciseSums
from dprox.engine.reductions.rows import RowReader
from dprox.engine.reductions.statistics import ColumnMoments, Curvature, Gram
from dprox.engine.reductions.sweep import Reduction, Totals, View
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.solvers.fitting.design import Limits, Moments, Points, Sums, Targets
from dprox.tiles.base import Tile
from dprox.tiles.dense import FEW_VECTORS, DenseTile
from dprox.tiles.operands import Columns

_STRIP = 512


class RowDesign:
    """See `solvers.fitting.design.Design`."""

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
        self._queue = Queue(executor, read_rows, view)
        self._child: RowDesign | None = None
        self._parent: tuple[RowDesign, Array] | None = None

    @classmethod
    def on_driver(
        cls, tile: Tile, vectors: dict[str, Array], plan: Plan, training: Array
    ) -> "RowDesign":
        """A design of its own for fetched data, on the driver's threads."""
        memory, threads = plan.capacity.memory, plan.driver_threads
        source = Held(tile, threads)
        executor = ThreadExecutor(Dataset(source, dict(vectors)), memory, threads)
        own = Plan.of(source, Capacity(1, threads, memory), plan.width, training.shape[1])
        own = replace(own, in_memory=True, on_driver=True, state_bytes=plan.state_bytes)
        return cls(executor, own, RowReader(training.shape[1]), training)

    @property
    def limits(self) -> Limits:
        return self.plan.limits

    @cached_property
    def targets(self) -> Targets:
        if self._parent:
            return self._parent[0].targets
        job = SummariseTargets(self._read_rows)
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

    @cached_property
    def shift(self) -> Array:
        if self._parent:
            return self._parent[0].shift[self._parent[1]]
        return self._take(self.targets.first_rows)[0].rough_centre()

    @cached_property
    def vectors(self) -> dict[str, Array]:
        """Every row's target, weight, fold and offset, on the driver."""
        if self._parent:
            return self._parent[0].vectors
        reduction = Collect(pick_rows)
        return join_vectors(self.without_columns()._request(reduction, reduction.finish)())

    def evaluate(
        self, loss: Loss, points: Points, rough: bool = False, columns: Array | None = None
    ) -> Iterator[Sums]:
        points = points.trimmed()
        n_vectors = points.intercepts.size
        single = rough and self._tile_type.single_products and n_vectors > FEW_VECTORS
        if single and loss.quadratic and columns is None and self._can_share(points):
            shared = SharedGradients(points, self.shares, self.shift, self.target_shift)
            yield from self._request(shared, shared.finish)()
            return
        chosen = Columns(columns, self.shape[1])
        for batch in points.batches(self.plan.points_per_pass(len(chosen), single)):
            reduction = Gradients(loss, batch, self.shares, chosen, self._tile_type, single)
            yield from self._request(reduction, reduction.finish)()

    def evaluate_precisely(
        self, loss: Loss, points: Points, centres: Array | None
    ) -> Iterator[tuple[Sums, Array]]:
        entries = ((self.shape[1] + 1) * self.plan.width) ** 2
        most = self.limits.points if centres is None else self.limits.hessian_entries // entries
        for first, last in spans(0, len(points), max(most, 1)):
            own = None if centres is None else centres[first:last]
            reduction = PreciseSums(loss, points[first:last], self.shares, own)
            yield from self._request(reduction, reduction.finish)()

    def moments(self) -> Callable[[], Moments]:
        reduction = ColumnMoments(self.shift, self.plan.n_parts, self._tile_type)
        return self._request(reduction, reduction.finish)

    def scatter(self, columns: Array, known: int, fold: int | None = None) -> Callable[[], Array]:
        if self._fetches(columns):
            fetched = self.restrict(columns)
            return partial(self._scatter_once, fetched, known, fold)
        chosen, shift = Columns(columns, self.shape[1]), self.shift[columns]
        shares = np.eye(self.plan.n_parts) if fold is None else self.shares[[fold]]
        reduction = Gram(chosen, shift, self.target_shift, known, shares, self._tile_type)
        return self._request(reduction, reduction.finish)

    def whole_scatter(self, known: int, fold: int | None) -> Array:
        """Of all columns, in strips: a pass over fetched columns costs less than a large total."""
        lead = 1 + len(self.target_shift)
        size = lead + self.shape[1]
        out = np.empty((self.plan.n_parts if fold is None else 1, size - known, size))
        for first, last in spans(known, size, max(_STRIP, lead)):
            strip = self.scatter(np.arange(last - lead), first, fold)()
            out[:, first - known : last - known, :last] = strip
            out[:, : first - known, first:last] = strip[:, :, known:first].transpose(0, 2, 1)
        return out

    def hessian(
        self, loss: Loss, point: Points, columns: Array, stride: int
    ) -> Callable[[], Array]:
        chosen = Columns(columns, self.shape[1])
        shift = self.shift[columns] if len(columns) else np.empty(0)
        single = self.plan.source.dtype != np.float64
        reduction = Curvature(
            loss, point, self.shares, chosen, shift, stride, self._tile_type, single
        )
        return self._request(reduction, reduction.finish)

    def restrict(self, columns: Array) -> Callable[[], "RowDesign"]:
        chosen = Columns(columns, self.shape[1])
        if chosen.whole:
            self.executor.cache_blocks |= bool(len(chosen)) and self.plan.caches_blocks(
                streaming=True
            )
            return lambda: self
        if not len(chosen):
            return self.without_columns
        self._adopt(None)
        if self._fetches(columns):
            reduction = Collect(partial(pick_columns, chosen))
            return self._request(
                reduction, lambda totals: self._fetched(reduction.finish(totals), columns)
            )
        view = self._view_of(columns)
        keep = Keep(chosen, view)
        self._adopt(kept := self._viewed(view, columns))
        return self._request(keep, lambda totals: kept._measured(keep.finish(totals)))

    def on_blocks(self, blocks: list[int], executor: Executor | None = None) -> "RowDesign":
        """A twin whose sums cover only these blocks, perhaps through another executor."""
        twin = copy(self)
        twin._queue = Queue(executor or self.executor, self._read_rows, self._view, blocks)
        return twin

    def without_columns(self) -> "RowDesign":
        """The rows alone, for which X is not read."""
        return self._viewed(self._view_of(NO_COLUMNS), NO_COLUMNS)

    def sample(self, n_rows: int) -> "RowDesign | None":
        if (rows := sample_rows(self.plan.source, n_rows)) is None:
            return None
        tile, vectors = self._take(rows)
        vectors["part"] = np.zeros_like(vectors["part"])
        if not vectors["weight"].any():
            return None
        return RowDesign.on_driver(tile, vectors, self.plan, np.ones((1, 1)))

    def common_columns(self) -> Array:
        source = self.plan.source
        assert isinstance(source, Held)
        return common_columns(source.tile)

    def scores(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        reduction = Scores(function, Margins(points, self.shape[1]), self.plan.n_parts)
        return self._request(reduction, lambda totals: totals[0])()

    def margins(self, points: Points) -> Array:
        """Points x width x rows. `NotFinite` is raised if any entry of X is not finite."""
        reduction = Collect(partial(finite_margins, Margins(points, self.shape[1])))
        return np.concatenate(self._request(reduction, reduction.finish)(), axis=2)

    def close(self) -> None:
        """Free what this design, and its views, keep."""
        self._adopt(None)
        if self._view:
            self.executor.drop(self._view.name)
        elif self.plan.on_driver:
            self.executor.close()
        else:
            self.executor.drop(self._read_rows.name)

    def _can_share(self, points: Points) -> bool:
        """Whether the points far outnumber their columns, whose products with the data fit."""
        entries = self.plan.n_parts * (len(points.columns) + 2) * self.shape[1]
        return len(points.columns) + 16 < points.intercepts.size / 2 and self.plan.holds(entries)

    def _request(
        self, reduction: Reduction, finish: Callable[[Totals], Answer]
    ) -> Callable[[], Answer]:
        return self._queue.add(reduction, finish, self.plan)

    def _scatter_once(
        self, fetched: Callable[[], "RowDesign"], known: int, fold: int | None
    ) -> Array:
        try:
            return fetched().whole_scatter(known, fold)
        finally:
            self._adopt(None)
            if self.plan.tight:
                return_freed_memory()

    def _take(self, rows: Array) -> tuple[Tile, dict[str, Array]]:
        job = TakeLines(rows, self._read_rows)
        return job.finish(self.executor.run(job, job.blocks(self.plan.source.bounds)))

    def _fetches(self, columns: Array) -> bool:
        fits = len(columns) * self.plan.column_bytes <= self.plan.working_bytes / 4
        few = len(columns) < (self.limits.candidates or self.shape[1])
        return self.plan.fetches and fits and few

    def _fetched(self, pieces: list[Tile], columns: Array) -> "RowDesign":
        child = RowDesign.on_driver(Tile.stack(pieces), self.vectors, self.plan, self._training)
        child._parent = self, columns
        self._adopt(child)
        return child

    def _view_of(self, columns: Array) -> View:
        absolute = self._view.columns.indices[columns] if self._view else columns
        return View(Columns(absolute, self.plan.source.shape[1]))

    def _viewed(self, view: View, columns: Array) -> "RowDesign":
        plan = replace(self.plan, shape=(self.shape[0], len(columns)), nbytes=0, in_memory=True)
        child = RowDesign(self.executor, plan, self._read_rows, self._training, view)
        child._parent = self, columns
        return child

    def _measured(self, nbytes: int) -> "RowDesign":
        self.plan = replace(self.plan, nbytes=nbytes)
        return self

    def _adopt(self, child: "RowDesign | None") -> None:
        if self._child is not None:
            self._child.close()
        self._child = child
