"""A path that may end early is solved a few alphas at a time, since its tail costs the most."""

from collections.abc import Iterator

import numpy as np

from dprox.arrays import Array
from dprox.solvers.path import tuning
from dprox.solvers.path.progress import Progress
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import PATIENCE, Ending, TooManyFeatures, Trend
from dprox.solvers.problem.goals import Goal


def stages(
    design: Design, ending: Ending | None, progress: Progress, stride: float, first: float = 0.0
) -> Iterator[list[Goal]]:
    """The goals to close next. Afterwards, `progress.alphas` ends where the path does.

    In a stage, alpha falls by at least the factor `stride`; in the first, at least to `first`.
    """
    assert progress.alphas is not None
    alphas, folds, done = progress.alphas, range(len(design.shares)), 0
    lowest = first or alphas[0] / max(stride, tuning.FIRST_STAGE)
    while done < len(alphas):
        end = len(alphas)
        if ending is not None:
            end = min(int((alphas > min(lowest, ending.not_above)).sum()) + 1, end)
        own = list(dict.fromkeys(alphas[done:end].tolist()))
        goals = (Goal(fold, alpha) for fold in folds for alpha in own)
        if wanted := [goal for goal in goals if goal not in progress.closed]:
            yield wanted
        if ending is None:
            return
        paths = [[progress.closed[Goal(fold, a)] for a in alphas[:end].tolist()] for fold in folds]
        trend = ending.trend(alphas[:end], paths, design.targets.part_weights, design.shape)
        if trend.validation.size:
            progress.lowest_loss = float(trend.validation.mean(axis=1).min())
        if (length := ending.length(trend, done)) == 0:
            raise TooManyFeatures(
                f"At alpha {alphas[0]:.3g} the model already has {trend.selected[0]} features, "
                f"more than max_features={ending.max_features}."
            )
        if length is not None:
            progress.alphas, progress.ended = alphas[:length], True
            return
        done, lowest = end, min(_earliest_end(ending, trend), alphas[end - 1] / stride)


def _earliest_end(ending: Ending, trend: Trend) -> float:
    """An alpha that the path is likely to reach."""
    last = trend.alphas[-1]
    crowded = ending.max_features is not None and 2 * trend.selected[-1] > ending.max_features
    if crowded or ending.held_out is None:
        return last if crowded else last / PATIENCE
    mean: Array = trend.validation.mean(axis=1)
    return trend.alphas[np.nan_to_num(mean, nan=np.inf).argmin()] / PATIENCE
