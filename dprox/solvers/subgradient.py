"""The proximal subgradient method, for functions with kinks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from math import isfinite
from typing import TYPE_CHECKING

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.penalties.base import Penalty
from dprox.solvers.loop import State, above
from dprox.solvers.method import Method
from dprox.solvers.metric import Metric
from dprox.solvers.smooth import Evaluation, Smooth
from dprox.steps import Polyak, Schedule, Situation, resolve_schedule


@documented
@dataclass(frozen=True)
class Subgradient(Method):
    """The subgradient method, for functions with kinks.

    One subgradient proves little, so the gap comes from the average of all tangent planes.

    Parameters
    ----------
    step : dprox.steps.Schedule, str or float, default "polyak"
        A schedule, "polyak", "diminishing", "staged", "plateau", "backtracking", or a constant
        size.
    average : bool, default False
        Whether the answer is the average of the iterates, rather than the best of them.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step="diminishing")
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    step: Schedule = field(default_factory=Polyak)
    average: bool = False

    default_tol = 1e-2
    patience = np.inf
    takes_kinks = True

    if TYPE_CHECKING:  # the arguments, which `__post_init__` turns into the fields above

        def __init__(self, step: Schedule | str | float = ..., average: bool = False) -> None: ...

    def __post_init__(self) -> None:
        object.__setattr__(self, "step", resolve_schedule(self.step))

    def iterate(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None = None
    ) -> Iterator[State]:
        metric = Metric(penalty, x0, scaling)
        point = best = smooth([metric.feasible(x0)])[0]
        yield State(point)
        value, root, mean = metric.objective(point), np.sqrt(metric.scaling), _Average()
        now = Situation(1, value, root * point.gradient, value, value)
        while (step := min(self.step.step(now), metric.max_step)) > 0:
            mean.add(point, now.iteration * step)  # so that the poor early iterates fade
            also = [mean.x] if self.average else []
            step, value, (point, *averaged) = self._search(smooth, metric, point, now, step, also)
            if value < now.best or not isfinite(value):
                best, now = point, now._replace(best=value, idle=-1)
            now = now._replace(
                iteration=now.iteration + 1,
                value=value,
                subgradient=root * point.gradient,
                idle=now.idle + 1,
                last_step=step,
            )
            yield mean.state(averaged[0] if averaged else best, step)

    def _search(
        self,
        smooth: Smooth,
        metric: Metric,
        point: Evaluation,
        now: Situation,
        step: float,
        also: list[Array],
    ) -> tuple[float, float, list[Evaluation]]:
        """The step taken, the objective there, and the function there and at `also`."""
        trials = count(1)
        while True:
            found = smooth([metric.descend(point.x, point.gradient, step), *also])
            value = metric.objective(found[0])
            if value < now.value or (smaller := self.step.retry(step, next(trials))) is None:
                return step, value, found
            step = smaller


class _Average:
    """Weighted averages of points and of their tangent planes."""

    def __init__(self) -> None:
        self.weight = self.height = 0.0
        self.x = self.slope = np.zeros(())

    def add(self, point: Evaluation, weight: float) -> None:
        self.weight += weight
        share = weight / self.weight
        self.x = self.x + share * (point.x - self.x)
        self.slope = self.slope + share * (point.gradient - self.slope)
        self.height += share * (point.value - float(np.vdot(point.gradient, point.x)) - self.height)

    def state(self, point: Evaluation, step: float) -> State:
        plane = Evaluation(np.zeros_like(point.x), self.height, self.slope)
        return above(plane, point)._replace(step=step)
