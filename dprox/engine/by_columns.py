"""The design of a source that is read by columns, such as genotypes or a CSC matrix.

The driver holds the rows' vectors and the working set. A pass sends out the rows' derivatives, and
each panel of columns returns its own gradients.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any
from weakref import WeakSet

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Dataset, Source
from dprox.engine.by_rows import RowDesign
from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.executors import Capacity
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.held import HeldSource, join_pieces
from dprox.engine.plan import Plan
from dprox.engine.reductions.collecting import RowSums, TakeLines
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins, point_sums, weighted_slopes
from dprox.engine.reductions.panels import CombineLines, EachPanel, PickRows
from dprox.engine.reductions.risks import Products
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.statistics import require_finite
from dprox.engine.reductions.tallies import Tallies
from dprox.engine.workers import workers_of
from dprox.solvers.problem import requests
from dprox.solvers.problem.design import Design, Moments, Sample, Targets
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.workers import Workers
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.dense import KERNEL_VECTORS, DenseTile
from dprox.tiles.operands import Columns, Vectors

_LOSS_ENTRIES = 2**17  # margins that go through the loss at once, so that they stay in cache
_Gradients = requests.Gradients | Products


def rows_alone(dataset: Dataset, memory: int) -> ThreadExecutor:
    """An executor for the vectors of a transposed source's rows."""
    return ThreadExecutor(Dataset(no_columns(dataset.matrix), dataset.vectors), memory, 1)


def no_columns(source: Source) -> HeldSource:
    """A source with the same rows, for sums over their vectors alone."""
    return HeldSource(DenseTile(np.empty((source.shape[0], 0))), 1)


class ColumnDesign(Design):
    """`rows` has the same rows and no column. `run_pass` may share a pass with other fits."""

    def __init__(
        self,
        executor: Executor,
        plan: Plan,
        rows: RowDesign,
        training: Array,
        run_pass: Callable[[EachPanel, Executor], list[Array]] = EachPanel.run,
    ) -> None:
        self._run_pass = run_pass
        self.executor = executor
        self.plan = plan
        self.shape = plan.shape
        self._rows_alone = rows
        self._training = training
        self._tile_type = plan.source.tile_type
        self._moments: Moments | None = None
        self._views: list[Design] = []
        self._fetched: WeakSet[Tile] = WeakSet()

    @property
    def limits(self) -> Limits:
        return self.plan.limits

    @property
    def workers(self) -> Workers:
        return workers_of(self.executor, self.plan)

    @property
    def targets(self) -> Targets:
        return self._rows_alone.targets

    @property
    def shares(self) -> Array:
        return self._rows_alone.shares

    @property
    def target_shift(self) -> Array:
        return self._rows_alone.target_shift

    @property
    def shift(self) -> Array:
        return (self._moments or self.sweep(requests.ColumnMoments())[0]).shift

    @property
    def vectors(self) -> dict[str, Array]:
        return self._rows_alone.vectors

    @cached_property
    def _rows(self) -> Rows:
        held = self._rows_alone.vectors
        return Rows(0, held["target"], held["weight"], held["part"], held.get("offset"))

    def sweep(self, *asked: requests.Request | Products) -> list[Any]:
        """Gradients and moments share a pass. Most other requests read only their own columns."""
        read = [r for r in asked if isinstance(r, _Gradients | requests.ColumnMoments)]
        steps = [self._step(request) for request in read]
        answers = {}
        if steps:
            gradients = [r for r in read if isinstance(r, _Gradients)]
            counts = [len(r.vectors if isinstance(r, Products) else r.points) for r in gradients]
            many = any(count > KERNEL_VECTORS for count in counts)
            only = gradients[0].columns if len(read) == len(gradients) == 1 else None
            job = EachPanel([f for f, _ in steps], self.plan.tile_lines(BLAS_ROWS * many), only)
            results = self._run(job)
            answers = {
                id(r): end(own) for r, (_, end), own in zip(read, steps, results, strict=True)
            }
        return [answers[id(r)] if id(r) in answers else self._from_columns(r) for r in asked]

    def points_per_pass(self, request: requests.Gradients) -> int:
        return self.plan.points_per_pass(len(Columns(request.columns, self.shape[1])))

    def without_columns(self) -> RowDesign:
        return self._rows_alone

    def tally(self, tallies: Tallies, points: Points) -> Array:
        totals = tallies.start()
        for margins, rows in self._pieces(self._margins(points)):
            tallies.add_margins(totals, margins, rows)
        return tallies.finish(totals)

    def sum_rows(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        totals: list[Array] = []
        for batch in points.batches(self.plan.points_per_pass(0)):
            scores = RowSums(function, Margins(batch, self.shape[1]), self.plan.n_parts)
            totals += scores.start()
            for margins, rows in self._pieces(self._margins(batch)):
                scores.add_margins(totals[-1], margins, rows)
        return np.concatenate(totals)

    def margins(self, points: Points, check_all: bool = True) -> Array:
        return self._margins(points, check_all)

    def drop_views(self) -> None:
        while self._views:
            self._views.pop().close()

    def close(self) -> None:
        self.drop_views()
        if self.plan.on_driver:
            self.executor.close()
            assert isinstance(self.plan.source, HeldSource)
            self.plan.source.release()

    def _run(self, job: EachPanel) -> list[Array]:
        """Other fits run while this one waits for a shared pass, so it may then hold little."""
        held = sum(tile.nbytes for tile in self._fetched)
        shares = job.only is None and held <= self.limits.cache_bytes * self.limits.share_to_keep
        self._free_memory()
        return (self._run_pass if shares else EachPanel.run)(job, self.executor)

    def _step(
        self, request: _Gradients | requests.ColumnMoments
    ) -> tuple[Callable[[Tile], Array], Callable[[Array], Any]]:
        """What to apply to each panel, and what makes the answer from all the results."""
        rows, n_parts = self._rows, self.plan.n_parts
        if isinstance(request, requests.ColumnMoments):
            return partial(_finite_moments, rows.weight, rows.part, n_parts), self._keep_moments
        if isinstance(request, Products):
            return request.of_panel, lambda own: (
                own,
                self._tile_type.single_rounding * request.single,
            )
        loss, points, rough, columns = request
        if columns is not None:
            points = points.renumbered(columns[points.columns])
        rounding = self._tile_type.single_rounding * rough
        shares, slopes = self.shares[points.folds], self._margins(points)
        sums = np.zeros((len(points), n_parts + slopes.shape[1] + 2))
        for margins, piece in self._pieces(slopes):
            margins[:] = weighted_slopes(loss, margins, piece, shares, sums).reshape(margins.shape)
        vectors = Vectors(slopes.reshape(-1, self.shape[0]), single=rounding > 0)
        return methodcaller("matmul", vectors), lambda own: point_sums(sums, own, shares, rounding)

    def _keep_moments(self, sums: Array) -> Moments:
        self._moments = Moments(sums[0], *sums[1:].reshape(-1, self.plan.n_parts, self.shape[1]))
        return self._moments

    def _from_columns(self, request: requests.Request | Products) -> Any:
        assert not isinstance(request, Products)
        match request:
            case requests.FetchColumns(columns):
                return self._fetch(columns)
            case requests.KeepColumns(columns):
                return self._keep(columns)
            case requests.DrawRows(rate):
                return self._draw(rate)
            case requests.GramMatrices(columns, known, groups):
                return self._as_rows(columns).gram_in_strips(known, groups)
            case requests.Hessian(loss, point, columns, stride):
                used = np.union1d(columns, point.trimmed().columns)
                request = requests.Hessian(
                    loss, point.within(used), np.searchsorted(used, columns), stride
                )
            case requests.PreciseGradients(_, points):
                used = points.columns
        with closing(self._as_rows(used)) as view:
            return view.sweep(request)[0]

    def _margins(self, points: Points, check_all: bool = False) -> Array:
        margins = Margins(points, self.shape[1])
        order = np.argsort(margins.columns.indices)
        lines, vectors = margins.columns.indices[order], margins.vectors.values[:, order]
        tile_lines = self.plan.tile_lines(BLAS_ROWS * (len(vectors) > KERNEL_VECTORS))
        job = CombineLines(lines, vectors, self.shape[0], self._tile_type, tile_lines, check_all)
        products = self.executor.run(job) if len(lines) or check_all else job.start()
        return margins.complete(np.array(each_sum(products[0])[: len(vectors)]), self._rows)

    def _pieces(self, margins: Array) -> Iterator[tuple[Array, Rows]]:
        size = max(_LOSS_ENTRIES * self.shape[0] // margins.size, BLAS_ROWS)
        for first, last in spans(0, self.shape[0], size):
            yield margins[:, :, first:last], self._rows.piece(first, last)

    def _keep(self, columns: Array) -> Design:
        """Turned into rows if they fit so; otherwise as they are stored, perhaps in scratch."""
        if len(columns) <= self.plan.unpacked_columns:
            view: Design = self._as_rows(columns)
        elif len(columns) == self.shape[1]:
            return self
        else:
            memory, threads = self.plan.capacity.memory, self.plan.driver_threads
            source = HeldSource(self._fetch(columns), threads, transposed=True)
            plan = replace(self.plan, shape=source.shape, nbytes=source.nbytes, source=source)
            plan = replace(plan, capacity=Capacity(1, threads, memory), on_driver=True)
            executor = ThreadExecutor(Dataset(source, {}), memory, threads)
            view = ColumnDesign(executor, plan, self._rows_alone, self._training)
        self._views.append(view)
        return view

    def _draw(self, rate: float) -> Sample | None:
        """In a pass of its own, and with the same chance for every row."""
        luck = np.random.default_rng(0).random(self.shape[0])
        rows = np.flatnonzero((luck < rate) & (self._rows.weight > 0))
        tile = PickRows(Columns(rows, self.shape[0]), self.plan.tile_lines()).run(self.executor)
        vectors = {name: vector[rows] for name, vector in self.vectors.items()}
        vectors["weight"] /= rate
        return self._rows_alone.sample_of(tile, vectors, rate)

    def _as_rows(self, columns: Array) -> RowDesign:
        lines = self._take(ordered := np.sort(columns))
        if not np.array_equal(ordered, columns):
            lines = lines.take(np.searchsorted(ordered, columns))
        view = RowDesign.on_driver(lines.transposed(), self.vectors, self.plan, self._training)
        return view.as_columns_of(self, columns)

    def _fetch(self, columns: Array) -> Tile:
        nbytes, room = len(columns) * self.plan.column_bytes, self.plan.working_bytes / 8
        slices = np.array_split(columns, min(int(nbytes // room) + 1, len(columns)))
        self._free_memory()
        tile = join_pieces(map(self._take, slices), len(columns), nbytes > self.limits.cache_bytes)
        self._free_memory()
        self._fetched.add(tile)
        return tile

    def _free_memory(self) -> None:
        if self.plan.tight:
            return_freed_memory()

    def _take(self, columns: Array) -> Tile:
        return TakeLines(columns).run(self.executor, self.plan.source.bounds)[0]


def _finite_moments(weight: Array, part: Array, n_parts: int, tile: Tile) -> Array:
    sums = tile.line_moments(weight, part, n_parts)
    require_finite(sums)
    return sums
