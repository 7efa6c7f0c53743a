"""FISTA, at one pass per iteration: each sweep tests a point and looks ahead from it.

Beck and Teboulle (2009), "A fast iterative shrinkage-thresholding algorithm for linear inverse
problems".
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import TYPE_CHECKING

import numpy as np

from dprox import restarts, steps
from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.penalties.base import Penalty
from dprox.solvers.loop import State
from dprox.solvers.method import Method
from dprox.solvers.metric import Metric
from dprox.solvers.smooth import Evaluation, Smooth
from dprox.steps import Backtracking, BeckTeboulle, Momentum, NoMomentum, StepRule

_MAX_TRIALS = 100  # rejections in a row
_ROUNDING = 1e-11  # a relative change in the function below this may be noise


@documented
@dataclass(frozen=True)
class Fista(Method):
    """The accelerated proximal gradient method, for an estimator's `solver` or for `minimize`.

    Parameters
    ----------
    step : dprox.steps.StepRule, str or float, default "backtracking"
        A rule, "backtracking", "power", or a fixed size.
    momentum : dprox.steps.Momentum or str, default "beck_teboulle"
        A rule, "beck_teboulle", "nesterov", "off_near_optimum", or "none" for ISTA.
    restart : dprox.restarts.Restart or str, optional
        A rule, "gradient", "function", "stall" or "none". By default it restarts by gradient, or
        with a non-convex penalty by function.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Fista(restart="function")
    >>> dprox.minimize(bowl, [0, 0], "l1", method).x.round(1)
    array([2., 0.])
    """

    step: StepRule = field(default_factory=Backtracking)
    momentum: Momentum = field(default_factory=BeckTeboulle)
    restart: restarts.Restart | None = None

    if TYPE_CHECKING:  # the arguments, which `__post_init__` turns into the fields above

        def __init__(
            self,
            step: StepRule | str | float = ...,
            momentum: Momentum | str = ...,
            restart: restarts.Restart | str | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        """Each part may also be given by name, and a fixed step as a number."""
        object.__setattr__(self, "step", steps.resolve_rule(self.step))
        object.__setattr__(self, "momentum", steps.resolve_momentum(self.momentum))
        if self.restart is not None:
            object.__setattr__(self, "restart", restarts.resolve(self.restart))

    def iterate(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None = None
    ) -> Iterator[State]:
        return fista(smooth, penalty, x0, self, scaling)

    def resume(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None, inertia: Array
    ) -> Iterator[State]:
        return fista(smooth, penalty, x0, self, scaling, inertia)


def fista(
    smooth: Smooth,
    penalty: Penalty,
    x0: Array,
    method: Fista = Fista(),
    scaling: Array | None = None,
    inertia: Array | None = None,
) -> Iterator[State]:
    """The start, then each accepted point; `scaling` guesses 1/curvature for each row of x.

    Ends at an exact fixed point, or when no step is accepted.
    """
    metric, rule, momentum = Metric(penalty, x0, scaling), method.step, method.momentum
    restart = method.restart or (restarts.Gradient() if penalty.convex else restarts.Function())
    if inertia is None:
        point = previous = ahead = smooth([metric.feasible(x0)])[0]
        yield State(point)
        step = last_step = min(rule.first(lambda: metric.curvature(smooth, point)), metric.max_step)
        t, last_t, rejections = 1.0, 0.0, 0
    else:
        point, previous, ahead = smooth(list(inertia[5:].reshape(3, *x0.shape)))
        yield State(point)
        (step, last_step, t, last_t), rejections = inertia[:4].tolist(), int(inertia[4])
    first = metric.objective(point)
    objectives, noise, trials = [first], _ROUNDING * abs(point.value), 0

    while trials < _MAX_TRIALS:
        x = metric.descend(ahead.x, ahead.gradient, step)
        move, advance = x - ahead.x, x - point.x
        if not (np.count_nonzero(move) or np.count_nonzero(advance)):
            return
        next_step = min(rule.propose(step, rejections), metric.max_step)
        next_t = momentum.advance(t, step / next_step)
        trial, beyond = _sweep(smooth, x, point, (t - 1) / next_t)

        limit = _step_limit(
            ahead, trial, metric.dot(move, move), inf if smooth.quadratic else noise
        )
        if (smaller := rule.retry(step, limit)) is not None:
            step, rejections, trials = smaller, rejections + 1, trials + 1
            t = momentum.advance(last_t, last_step / step)
            ahead = _extrapolate(smooth, point, previous, (last_t - 1) / t)
            continue

        objectives.append(metric.objective(trial))
        if ended := momentum.ends(objectives[-2] - objectives[-1], first - objectives[-1]):
            momentum = NoMomentum()
        progress = restarts.Progress(objectives, -metric.dot(move, advance))
        restarted = t > 1 and (ended or not isfinite(beyond.value) or restart.due(progress))
        previous, point, last_step, step, trials = point, trial, step, next_step, 0
        if restarted:
            ahead, last_t, t, objectives = point, 0.0, 1.0, objectives[-1:]
        else:
            ahead, last_t, t = beyond, t, next_t
        parts = step, last_step, t, last_t, rejections, point.x, previous.x, ahead.x
        yield State(point, last_step, restarted, inertia=parts)


def _sweep(smooth: Smooth, x: Array, previous: Evaluation, weight: float) -> list[Evaluation]:
    """The function at x and at `x + weight * (x - previous.x)`, in one pass."""
    if weight > 0 and not smooth.quadratic:
        return smooth([x, x + weight * (x - previous.x)])
    (point,) = smooth([x])
    return [point, _extrapolate(smooth, point, previous, weight)]


def _extrapolate(
    smooth: Smooth, point: Evaluation, previous: Evaluation, weight: float
) -> Evaluation:
    """The function at `point + weight * (point - previous)`. A quadratic needs no pass."""
    if weight <= 0:
        return point
    move = weight * (point.x - previous.x)
    if not smooth.quadratic:
        return smooth([point.x + move])[0]
    gradient = point.gradient + weight * (point.gradient - previous.gradient)
    rise = float(np.vdot(point.gradient + gradient, move)) / 2
    return Evaluation(point.x + move, point.value + rise, gradient)


def _step_limit(start: Evaluation, end: Evaluation, squared_length: float, noise: float) -> float:
    """The largest step whose quadratic model at `start` lies above the function at `end`.

    Where the values differ by less than `noise`, the gradients measure the curvature instead.
    """
    move, rise = end.x - start.x, end.value - start.value
    if abs(rise) > max(noise, _ROUNDING * abs(start.value)):
        bend = 2 * (rise - float(np.vdot(start.gradient, move)))
    else:
        bend = float(np.vdot(end.gradient - start.gradient, move))
    if not isfinite(bend + rise):
        return 0.0
    return squared_length / bend if bend > 0 else inf
