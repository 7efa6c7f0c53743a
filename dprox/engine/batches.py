"""A fold's loss on some of the rows, for stochastic methods.

Their blocks are the source's own, cut finer where those are few and the format allows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Source
from dprox.engine.by_rows import RowDesign
from dprox.engine.execution.jobs import Block, Executor, Job
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation, Smooth
from dprox.tiles.base import Tile

_ENOUGH_BLOCKS = 32
_FEWEST_ROWS = 16


class BlockSmooth(DataSmooth):
    """See `solvers.stochastic.Sampled`."""

    def __init__(self, design: RowDesign, problem: Problem, fold: int, seed: int) -> None:
        super().__init__(design, problem, fold)
        self._whole, self._problem = design, problem
        self._spans = list(pairwise(_finer_bounds(design.plan.source).tolist()))
        self._random = np.random.default_rng([seed, fold])

    def shuffled(self) -> Array:
        return self._random.permutation(len(self._spans))

    def on(self, blocks: Array) -> Smooth:
        if len(blocks) == len(self._spans):
            return self  # which remembers the full pass that ended the last epoch
        chosen = [self._spans[block] for block in sorted(blocks)]
        owners = (
            np.searchsorted(self._whole.plan.source.bounds, np.array(chosen)[:, 0], "right") - 1
        )
        narrowing = cast(Executor, _Narrowing(self._whole.executor, chosen))
        part = self._whole.on_blocks(np.unique(owners).tolist(), narrowing)
        return _Multiple(
            DataSmooth(part, self._problem, self._fold), len(self._spans) / len(blocks)
        )


def _finer_bounds(source: Source) -> Array:
    rows = max(source.shape[0] // _ENOUGH_BLOCKS, _FEWEST_ROWS)
    bounds = [source.bounds[-1]]
    for start, stop in pairwise(source.bounds):
        granules = (stop - start) // source.granule
        count = max(min((stop - start) // rows, granules), 1)
        bounds.extend(start + np.arange(count) * granules // count * source.granule)
    return np.sort(bounds)


@dataclass(frozen=True)
class _Multiple:
    smooth: Smooth
    factor: float

    @property
    def quadratic(self) -> bool:
        return self.smooth.quadratic

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        found = self.smooth(points)
        return [
            Evaluation(x, self.factor * value, self.factor * slope) for x, value, slope in found
        ]


@dataclass(frozen=True)
class _Narrowing:
    """Runs jobs on some spans of rows only."""

    executor: Executor
    spans: list[tuple[int, int]]

    def run(self, job: Job[Any], blocks: Sequence[int]) -> Any:
        return self.executor.run(_Narrowed(job, self.spans), blocks)


@dataclass(frozen=True)
class _Narrowed:
    job: Job[Any]
    spans: list[tuple[int, int]]

    def start(self) -> Any:
        return self.job.start()

    def add(self, total: Any, block: Block) -> Any:
        for start, stop in self.spans:
            if block.start <= start < block.stop:
                whole = (start, stop) == (block.start, block.stop)
                total = self.job.add(total, block if whole else _Span(block, start, stop))
        return total

    def merge(self, earlier: Any, later: Any) -> Any:
        return self.job.merge(earlier, later)


@dataclass
class _Span:
    """Some consecutive rows of a block, as a block that keeps nothing."""

    block: Block
    start: int
    stop: int

    def tiles(self, size: int) -> Iterator[Tile]:
        return (self.take(np.arange(*span)) for span in spans(self.start, self.stop, size))

    def take(self, lines: Array) -> Tile:
        return self.block.take(lines)

    def vectors(self) -> dict[str, Array]:
        rows = slice(self.start - self.block.start, self.stop - self.block.start)
        return {name: vector[rows] for name, vector in self.block.vectors().items()}

    def put(self, name: str, value: Any, nbytes: int) -> None:
        pass

    def get(self, name: str) -> None:
        return None
