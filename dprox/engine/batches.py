"""A fold's loss on some of the blocks, for stochastic methods."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.engine.design_rows import RowDesign
from dprox.solvers.problem import DataSmooth, Problem
from dprox.solvers.smooth import Evaluation, Smooth


class BlockSmooth(DataSmooth):
    """See `solvers.stochastic.Sampled`."""

    def __init__(self, design: RowDesign, problem: Problem, fold: int, seed: int) -> None:
        super().__init__(design, problem, fold)
        self._on_blocks = lambda blocks: DataSmooth(design.on_blocks(blocks), problem, fold)
        self._n_blocks = len(design.plan.source.bounds) - 1
        self._random = np.random.default_rng([seed, fold])

    def shuffled(self) -> Array:
        return self._random.permutation(self._n_blocks)

    def on(self, blocks: Array) -> Smooth:
        if len(blocks) == self._n_blocks:
            return self  # which remembers the full pass that ended the last epoch
        return _Multiple(self._on_blocks(sorted(blocks.tolist())), self._n_blocks / len(blocks))


@dataclass(frozen=True)
class _Multiple:
    smooth: Smooth
    factor: float

    @property
    def quadratic(self) -> bool:
        return self.smooth.quadratic

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        factor = self.factor
        return [
            Evaluation(x, factor * value, factor * slope) for x, value, slope in self.smooth(points)
        ]
