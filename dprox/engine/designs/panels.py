"""The design of a source that is read by columns, such as genotypes or a CSC matrix.

The driver holds the rows' vectors and the working set. A pass sends out the rows' derivatives, and
each panel of columns returns its own gradients.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from operator import methodcaller

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Dataset, Source
from dprox.engine.designs.held import Held
from dprox.engine.designs.rows import RowDesign
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.plan import Plan
from dprox.engine.reductions.collecting import Scores, TakeLines
from dprox.engine.reductions.gradients import (
    BLAS_ROWS,
    SINGLE_ROUNDING,
    Margins,
    point_sums,
    weighted_slopes,
)
from dprox.engine.reductions.panels import Combine, EachPanel
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.statistics import require_finite
from dprox.losses.base import Loss
from dprox.solvers.fitting.design import Limits, Moments, Points, Sums, Targets
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.dense import KERNEL_VECTORS, STRIP, DenseTile
from dprox.tiles.operands import Columns, Vectors

_LOSS_ENTRIES = 2**17  # margins that go through the loss at once, so that they stay in cache


def rows_alone(dataset: Dataset, memory: int) -> ThreadExecutor:
    """An executor for the vectors of a transposed source's rows."""
    return ThreadExecutor(Dataset(no_columns(dataset.matrix), dataset.vectors), memory, 1)


def no_columns(source: Source) -> Held:
    return Held(DenseTile(np.empty((source.shape[0], 0))), 1)


class PanelDesign:
    """See `solvers.fitting.design.Design`. `rows` has the same rows and no column."""

    def __init__(self, executor: Executor, plan: Plan, rows: RowDesign, training: Array) -> None:
        self.executor = executor
        self.plan = plan
        self.shape = plan.shape
        self._rows_alone = rows
        self._training = training
        self._tile_type = plan.source.tile_type
        self._moments: Moments | None = None
        self._moments_wanted = False
        self._child: RowDesign | None = None

    @property
    def limits(self) -> Limits:
        return self.plan.limits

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
        return self.moments()().shift

    @cached_property
    def _rows(self) -> Rows:
        held = self._rows_alone.vectors
        return Rows(0, held["target"], held["weight"], held["part"], held.get("offset"))

    def evaluate(
        self, loss: Loss, points: Points, rough: bool = False, columns: Array | None = None
    ) -> Iterator[Sums]:
        if columns is not None:
            points = points.renumbered(columns[points.columns])
        size = self.plan.points_per_pass(len(Columns(columns, self.shape[1])))
        for batch in points.batches(size):
            single = rough and self._tile_type.single_products
            shares, slopes = self.shares[batch.folds], self._margins(batch)
            sums = np.zeros((len(batch), self.plan.n_parts + slopes.shape[1] + 2))
            for margins, rows in self._pieces(slopes):
                weighted = weighted_slopes(loss, margins, rows, shares, sums)
                margins[:] = weighted.reshape(margins.shape)
            vectors = Vectors(slopes.reshape(-1, self.shape[0]), single=single)
            multiply = methodcaller("matmul", vectors)
            (gradients,) = self._pass(
                [multiply], BLAS_ROWS * (len(batch) > KERNEL_VECTORS), columns
            )
            yield from point_sums(sums, gradients, shares, (STRIP + 4) * SINGLE_ROUNDING * single)

    def evaluate_precisely(
        self, loss: Loss, points: Points, centres: Array | None
    ) -> Iterator[tuple[Sums, Array]]:
        return self._fetch(points.columns).evaluate_precisely(loss, points, centres)

    def moments(self) -> Callable[[], Moments]:
        self._moments_wanted = self._moments is None

        def answer() -> Moments:
            if self._moments is None:
                self._pass([])
            assert self._moments is not None
            return self._moments

        return answer

    def scatter(self, columns: Array, known: int, fold: int | None = None) -> Callable[[], Array]:
        return lambda: self._fetch(columns).whole_scatter(known, fold)

    def hessian(
        self, loss: Loss, point: Points, columns: Array, stride: int
    ) -> Callable[[], Array]:
        used = np.union1d(columns, point.trimmed().columns)
        chosen = np.searchsorted(used, columns)
        return lambda: self._fetch(used).hessian(loss, point.within(used), chosen, stride)()

    def restrict(self, columns: Array) -> Callable[[], "RowDesign | PanelDesign"]:
        if not len(columns):
            return lambda: self._rows_alone
        if len(columns) == self.shape[1] > self.limits.kept:
            return lambda: self
        return partial(self._fetch, columns)

    def sample(self, n_rows: int) -> None:
        return None

    def scores(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        totals: list[Array] = []
        for batch in points.batches(self.plan.points_per_pass(0)):
            scores = Scores(function, Margins(batch, self.shape[1]), self.plan.n_parts)
            totals += scores.start()
            for margins, rows in self._pieces(self._margins(batch)):
                scores.add_margins(totals[-1], margins, rows)
        return np.concatenate(totals)

    def margins(self, points: Points) -> Array:
        return self._margins(points, check_all=True)

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _pass(
        self, functions: list[Callable[[Tile], Array]], lines: int = 0, only: Array | None = None
    ) -> list[Array]:
        """One read of every panel, which also takes the moments if they were requested."""
        n_parts, wanted = self.plan.n_parts, self._moments_wanted
        if wanted:
            rows = self._rows
            functions = [*functions, partial(_finite_moments, rows.weight, rows.part, n_parts)]
        job = EachPanel(functions, self.plan.tile_lines(lines), only)
        results = job.finish(self.executor.run(job))
        if wanted:
            sums, self._moments_wanted = results.pop(), False
            self._moments = Moments(sums[0], *sums[1:].reshape(-1, n_parts, self.shape[1]))
        return results

    def _margins(self, points: Points, check_all: bool = False) -> Array:
        margins = Margins(points, self.shape[1])
        order = np.argsort(margins.columns.indices)
        lines, vectors = margins.columns.indices[order], margins.vectors.values[:, order]
        tile_lines = self.plan.tile_lines(BLAS_ROWS * (len(vectors) > KERNEL_VECTORS))
        job = Combine(lines, vectors, self.shape[0], self._tile_type, tile_lines, check_all)
        products = self.executor.run(job) if len(lines) or check_all else job.start()
        return margins.complete(np.array(each_sum(products[0])[: len(vectors)]), self._rows)

    def _pieces(self, margins: Array) -> Iterator[tuple[Array, Rows]]:
        size = max(_LOSS_ENTRIES * self.shape[0] // margins.size, BLAS_ROWS)
        for first, last in spans(0, self.shape[0], size):
            yield margins[:, :, first:last], self._rows.piece(first, last)

    def _fetch(self, columns: Array) -> RowDesign:
        self.close()
        job = TakeLines(np.sort(columns))
        lines = job.finish(self.executor.run(job, job.blocks(self.plan.source.bounds)))[0]
        if not np.array_equal(job.lines, columns):
            lines = lines.take(np.searchsorted(job.lines, columns))
        tile = lines.transposed()
        child = RowDesign.on_driver(tile, self._rows_alone.vectors, self.plan, self._training)
        child.shift = self.shift[columns]
        self._child = child
        return child


def _finite_moments(weight: Array, part: Array, n_parts: int, tile: Tile) -> Array:
    sums = tile.line_moments(weight, part, n_parts)
    require_finite(sums)
    return sums
