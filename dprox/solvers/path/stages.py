"""A path that may end early is solved a few alphas at a time, since its tail costs the most.

A path that has not ended at its last alpha may also go on, at the same spacing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.outcome import Status
from dprox.solvers.path import tuning
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import Route
from dprox.solvers.path.solution import Solution
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import PATIENCE, Ending, TooManyFeatures, Trend, is_levelling
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem

_LAST_EPS = 1e-30  # of the first alpha: no grid is extended from below this


class Outlook(NamedTuple):
    """The last word on where a path ends."""

    # From the solutions so far, and whether their `Ending` applies at the last one: an alpha that
    # the path should reach, or infinity.
    lowest: Callable[[Solution, bool], float]
    extends: bool  # whether that may lie beyond the grid
    not_above: float = np.inf  # an alpha that the path should reach in any case


@dataclass(frozen=True)
class Stages:
    design: Design
    problem: Problem
    route: Route
    progress: Progress
    outlook: Outlook | None

    def goals(
        self, ending: Ending | None, stride: float, first: float = 0.0
    ) -> Iterator[list[Goal]]:
        """The goals to close next. Afterwards, `progress.alphas` ends where the path does.

        In a stage, alpha falls by at least the factor `stride`; in the first, at least to `first`.
        """
        progress, folds, done = self.progress, range(len(self.design.shares)), 0
        assert progress.alphas is not None
        lowest = first or progress.alphas[0] / max(stride, tuning.FIRST_STAGE)
        not_above, end = self.outlook.not_above if self.outlook else np.inf, 0
        while True:
            alphas = progress.alphas
            reached = int((alphas > min(lowest, not_above)).sum()) + 1 if ending else len(alphas)
            end = min(max(reached, end), len(alphas))
            own = list(dict.fromkeys(alphas[done:end].tolist()))
            goals = (Goal(fold, alpha) for fold in folds for alpha in own)
            if wanted := [goal for goal in goals if goal not in progress.closed]:
                yield wanted
            length, crowded = None, False
            if ending:
                trend = self._trend(ending, alphas[:end])
                length, crowded = _length(replace(ending, not_above=not_above), trend, done)
                lowest = _next_stage_end(ending, trend, stride)
            done = length or end
            if length or end == len(alphas):
                further = np.inf if crowded else self._further(alphas, done, bool(length))
                if further == np.inf:
                    progress.alphas = alphas[:done]
                    return
                not_above = min(further, not_above)
                if done == len(alphas):
                    progress.alphas = self._extended(alphas)

    def _paths(self, alphas: Array) -> list[list[Estimate]]:
        closed, folds = self.progress.closed, range(len(self.design.shares))
        return [[closed[Goal(fold, alpha)] for alpha in alphas.tolist()] for fold in folds]

    def _trend(self, ending: Ending, alphas: Array) -> Trend:
        weights = self.design.targets.part_weights
        trend = ending.trend(alphas, self._paths(alphas), weights, self.design.shape)
        if trend.validation.size:
            self.progress.lowest_loss = float(trend.validation.mean(axis=1).min())
        return trend

    def _further(self, alphas: Array, done: int, ended: bool) -> float:
        """An alpha that a path of so many should yet reach, or infinity."""
        if (outlook := self.outlook) is None or len(alphas) == 1:
            return np.inf
        if done == len(alphas) and not (outlook.extends and alphas[-1] > _LAST_EPS * alphas[0]):
            return np.inf
        paths = self._paths(alphas := alphas[:done])
        if any(estimate.status is not Status.CONVERGED for path in paths for estimate in path):
            return np.inf
        if alphas[-1] > outlook.not_above:
            return outlook.not_above
        return outlook.lowest(Solution(self.problem, alphas, paths, NO_COLUMNS, self.route), ended)

    def _extended(self, alphas: Array) -> Array:
        """By a third of the grid at first, and then by ever more, up to its whole length."""
        grid = self.progress.grid
        assert grid is not None
        count = min(max(len(alphas) - len(grid), len(grid) // 3, 1), len(grid))
        powers = np.arange(len(alphas), len(alphas) + count) / (len(grid) - 1)
        return np.append(alphas, grid[0] * (grid[-1] / grid[0]) ** powers)


def _length(ending: Ending, trend: Trend, known: int) -> tuple[int | None, bool]:
    """See `Ending.length`. With it comes whether the next alpha has too many features."""
    if (length := ending.length(trend, known)) == 0:
        raise TooManyFeatures(
            f"At alpha {trend.alphas[0]:.3g} the model already has {trend.selected[0]} features, "
            f"more than max_features={ending.max_features}."
        )
    if length is None or ending.max_features is None:
        return length, False
    return length, bool((trend.selected[length : length + 1] > ending.max_features).any())


def _next_stage_end(ending: Ending, trend: Trend, stride: float) -> float:
    """Where passes count for little, a path that is about to end goes on by a few alphas only."""
    cheap_stages = stride <= tuning.STAGE_FOR_SKETCH
    if cheap_stages and ending.held_out is not None and is_levelling(trend):
        return float(trend.alphas[-1] / tuning.LAST_STAGES)
    return float(min(_earliest_end(ending, trend), trend.alphas[-1] / stride))


def _earliest_end(ending: Ending, trend: Trend) -> float:
    """An alpha that the path is likely to reach."""
    last = trend.alphas[-1]
    crowded = ending.max_features is not None and 2 * trend.selected[-1] > ending.max_features
    if crowded or ending.held_out is None:
        return last if crowded else last / PATIENCE
    mean: Array = trend.validation.mean(axis=1)
    return trend.alphas[np.nan_to_num(mean, nan=np.inf).argmin()] / PATIENCE
