"""The steps that folds take on one sketch, side by side on threads or on a cluster's workers."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner import secant
from dprox.solvers.inner.sketch import Sketch, SketchModel
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.workers import Load, Reused
from dprox.solvers.smooth import Evaluation

_STEP_BYTES = 100  # that a step holds for each margin of the sketch


class WantedStep(NamedTuple):
    """From the best combination of some recent points. See `SketchModel.step` for the rest."""

    goal: Goal
    recent: list[Evaluation]
    aim: CoordinateForm
    damping: float
    steps: int


class SketchSteps:
    """Workers keep their copies of the sketch for as long as this lives."""

    def __init__(self, design: Design, problem: Problem, sketch: Sketch) -> None:
        self._workers, nbytes = design.workers, sketch.tile.nbytes
        each = _STEP_BYTES * sketch.tile.shape[1] * problem.width
        self._at_once = max(design.limits.cache_bytes // 2 // max(each, 1), 1)
        self._load = Load(nbytes * problem.width, 1, nbytes, problem.penalty)
        self._models = Reused(_Models(sketch, problem.detached(), design.shares), nbytes)

    def take(self, steps: Sequence[WantedStep]) -> list[Array]:
        """The point at which each ends."""
        workers = self._workers.suited_to(self._load._replace(goals=len(steps)))
        tasks = list(enumerate(steps))
        with closing(workers.map(_Models.step, tasks, [self._models], self._at_once)) as results:
            ends = dict(results)
        return [ends[position] for position in range(len(steps))]


@dataclass(frozen=True)
class _Models:
    sketch: Sketch
    problem: Problem
    shares: Array
    by_fold: dict[int, SketchModel] = field(default_factory=dict)  # made where they are needed

    def __reduce__(self) -> tuple[type, tuple[Sketch, Problem, Array]]:
        return _Models, (self.sketch, self.problem, self.shares)

    def step(self, task: tuple[int, WantedStep]) -> Generator[tuple[int, Array], None, None]:
        position, ((fold, alpha), recent, aim, damping, steps) = task
        with np.errstate(all="ignore"):  # an overflow ends in a rejected step, or in a status
            if fold not in self.by_fold:
                self.by_fold[fold] = SketchModel(self.sketch, self.problem, fold, self.shares[fold])
            start, penalty = secant.combine(recent, aim), self.problem.penalty_at(alpha, fold)
            end = self.by_fold[fold].step(*start, penalty, aim, damping, steps)
        yield position, end
