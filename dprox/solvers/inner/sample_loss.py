"""A fold's loss on a sample of the rows, plus a linear term: a model that needs no pass.

The solvers here are generators for `lockstep`: each yields a point, and is sent its evaluation.
"""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.inner import line_search
from dprox.solvers.inner.blocks import descend_blocks
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.inner.coordinate import Accuracy, descend
from dprox.solvers.inner.curvature import Curvature
from dprox.solvers.inner.lockstep import Answer, together
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation

OnSample = Generator[Array, Evaluation, Answer]

_FORCING = 1e-3  # how far each quadratic is solved, relative to its start
_EPOCHS = 1000  # enough for descent to hand near-duplicate columns to its Newton step
_STEPS = 12
_TRIALS = 6  # of a line search


class NewtonStep(NamedTuple):
    """Where a Newton step ends, and by how much it promises to lower the objective."""

    x: Array
    gain: float


class SampleLoss:
    """Hessians are kept at a few alphas of the path, and interpolated between those."""

    def __init__(self, sample: Design, problem: Problem, fold: int) -> None:
        self.smooth = DataSmooth(sample, problem, fold)
        self._sample, self._problem, self._number = sample, problem, fold
        self.hessians: dict[float, Array] = {}

    def run(self, solvers: Sequence[OnSample[Answer]]) -> list[Answer]:
        return together(solvers, self.smooth)

    def take_hessian(self, alpha: float, x: Array) -> None:
        curvature = Curvature(self._sample, self._problem, self._number)
        request = curvature.request(x, np.arange(len(x) - 1))._replace(stride=1)
        curvature.install(request, *self._sample.sweep(request))
        assert curvature.factor
        self.hessians[alpha] = curvature.factor.hessian

    def fit(self, alpha: float, x: Array, enough: float) -> Array:
        """The sample's own solution, by Newton steps from x until one gains less than `enough`."""
        penalty, (point,) = self._problem.penalty_at(alpha, self._number), self.smooth([x])
        for _ in range(_STEPS):
            self.take_hessian(alpha, point.x)
            step = self.step(alpha, penalty, point.x, point.gradient)
            if not step.gain > enough:
                break
            (reached,) = self.run([_search(penalty, point, np.zeros_like(x), step)])
            if reached is None:
                break
            point = reached
        return point.x

    def step(self, alpha: float, penalty: Penalty, x: Array, gradient: Array) -> NewtonStep:
        """With this gradient, and the Hessian of the path at alpha."""
        model = Quadratic(
            Evaluation(x, 0.0, gradient), Cholesky(interpolated(self.hessians, alpha))
        )
        accuracy = Accuracy(self._problem.folds[self._number].null_objective, 1e-14, _FORCING)
        if form := penalty.coordinate_form(len(x)):
            end, _ = descend(model, form, model.centre, accuracy, _EPOCHS)
        else:
            blocks = penalty.block_form(len(x))
            assert blocks
            end, _ = descend_blocks(model, blocks, model.centre, accuracy, _EPOCHS)
        return NewtonStep(end.x, penalty.value(x) - penalty.value(end.x) - end.value)

    def minimise(
        self, alpha: float, tilt: Array, point: Evaluation, enough: float
    ) -> OnSample[Array]:
        """The minimiser with `<tilt, x>` added. A last step that gains little goes unchecked."""
        penalty = self._problem.penalty_at(alpha, self._number)
        for _ in range(_STEPS):
            step = self.step(alpha, penalty, point.x, point.gradient + tilt)
            if step.gain <= enough:
                return step.x
            if (reached := (yield from _search(penalty, point, tilt, step))) is None:
                break
            point = reached
        return point.x


def interpolated(known: dict[float, Array], alpha: float) -> Array:
    """Linear between the nearest alphas on each side, and constant beyond the ends."""
    above = min((other for other in known if other >= alpha), default=max(known))
    below = max((other for other in known if other <= alpha), default=above)
    if above == below:
        return known[above]
    return known[below] + (alpha - below) / (above - below) * (known[above] - known[below])


def _search(
    penalty: Penalty, point: Evaluation, tilt: Array, step: NewtonStep
) -> OnSample[Evaluation | None]:
    move, length, held = step.x - point.x, 1.0, point.value + penalty.value(point.x)
    for _ in range(_TRIALS if step.gain > 0 else 0):
        trial = yield step.x if length == 1 else point.x + length * move
        rise = trial.value + length * float(np.vdot(tilt, move)) + penalty.value(trial.x) - held
        if line_search.descends_enough(rise, length, -step.gain, line_search.ROUNDING * abs(held)):
            return trial
        length = line_search.shortened(rise, length, -step.gain)
    return None
