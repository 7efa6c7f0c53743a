"""Proximal stochastic methods over shuffled blocks of rows.

An iteration is one epoch and then a full pass, which gives the true objective and gap. An epoch
that raises the objective is undone and halves the step, so no step size can make a fit diverge.

SVRG is from Johnson and Zhang (2013), "Accelerating stochastic gradient descent using predictive
variance reduction".
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, sqrt
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.parameters import require_count, require_number
from dprox.penalties.base import Penalty
from dprox.penalties.common import column_maxima
from dprox.solvers.loop import State
from dprox.solvers.method import Method
from dprox.solvers.metric import Metric
from dprox.solvers.smooth import Evaluation, Smooth
from dprox.steps import Adaptive

# (the function on one batch, x, the start of the epoch, the step) -> the next x
Update: TypeAlias = Callable[[Smooth, Array, Evaluation, float], Array]

_REGROWTH = 1.1  # of the step, after an epoch that lowers the objective


@runtime_checkable
class Sampled(Smooth, Protocol):
    """A function that is a mean over blocks of rows."""

    def shuffled(self) -> Array:
        """The numbers of all blocks, in a new, seeded order."""

    def on(self, blocks: Array) -> Smooth:
        """The function as these blocks estimate it, without bias."""


@dataclass(frozen=True)
class Stochastic(Method):
    """`step` is the first step; by default 1/L, as one batch of `batch` blocks sees it."""

    step: float | None = None
    batch: int = 1

    default_tol = 1e-3
    patience = 50

    def __post_init__(self) -> None:
        require_count("batch", self.batch)
        if self.step is not None:
            require_number("step", self.step)

    def iterate(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None = None
    ) -> Iterator[State]:
        if not isinstance(smooth, Sampled):
            raise InputError("stochastic methods need rows: use them as solver= of an estimator")
        metric = Metric(penalty, x0, scaling)
        (point,) = smooth([metric.feasible(x0)])
        yield State(point)
        step = self.step or self._first_step(smooth, metric, point)
        update, first = self._updater(metric), metric.objective(point)
        for batches, share in self._epochs(smooth):
            x = point.x
            for blocks in batches:
                x = update(smooth.on(blocks), x, point, share * step)
            (trial,) = smooth([x])
            undone = not metric.objective(trial) <= metric.objective(point)
            yield State(point if undone else trial, share * step, undone)
            if not trial.value <= 2 * first:  # its gradients must not be remembered
                update = self._updater(metric)
            step, point = (step / 2, point) if undone else (step * _REGROWTH, trial)

    def _first_step(self, smooth: Sampled, metric: Metric, point: Evaluation) -> float:
        batch = smooth.on(smooth.shuffled()[: self.batch])
        return 1 / metric.curvature(batch, batch([point.x])[0], tol=0.1)

    @abstractmethod
    def _epochs(self, smooth: Sampled) -> Iterator[tuple[list[Array], float]]:
        """Each epoch's batches, and the share of the step that they take."""

    @abstractmethod
    def _updater(self, metric: Metric) -> Update:
        """The update, with a fresh memory."""


@documented
@dataclass(frozen=True)
class SGD(Stochastic):
    """Proximal SGD. A batch takes `step` times the root of its share of the blocks.

    Parameters
    ----------
    $stochastic_options
    growth : float, default 1.2
        The factor by which the batch grows each epoch.
    adaptive : dprox.steps.Adaptive, optional
        A rule that gives each coordinate its own step. `step` is then a distance in units of the
        standardised columns.

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SGD(batch=2)
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    growth: float = 1.2
    adaptive: Adaptive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("growth", self.growth, 1, closed=True)
        if not isinstance(self.adaptive, Adaptive | None):
            raise InputError(f"adaptive must be a rule such as steps.Adam(), not {self.adaptive!r}")

    def _first_step(self, smooth: Sampled, metric: Metric, point: Evaluation) -> float:
        step = super()._first_step(smooth, metric, point)
        if self.adaptive is None:
            return step
        return step * float(np.abs(np.sqrt(metric.scaling) * point.gradient).max()) or step

    def _epochs(self, smooth: Sampled) -> Iterator[tuple[list[Array], float]]:
        size = float(self.batch)
        while True:
            batches = _split(smooth.shuffled(), size)
            yield batches, 1 / sqrt(len(batches))
            size *= self.growth if len(batches) > 1 else 1

    def _updater(self, metric: Metric) -> Update:
        if self.adaptive is None:
            return lambda batch, x, start, step: metric.descend(x, batch([x])[0].gradient, step)
        track = self.adaptive.tracker()

        def update(batch: Smooth, x: Array, start: Evaluation, step: float) -> Array:
            gradient, square = track(batch([x])[0].gradient)
            sizes = np.sqrt(column_maxima(square * metric.scaling))
            # A coordinate that has seen next to no gradient must not get an unbounded step.
            sizes = np.maximum(sizes, 1e-3 * sizes.max() or 1.0)
            adapted = Metric(metric.penalty, x, step * np.ravel(metric.scaling) / sizes)
            return adapted.descend(x, gradient, 1.0)

        return update


@documented
@dataclass(frozen=True)
class SVRG(Stochastic):
    """Proximal SVRG: each batch corrects the full gradient from the start of the epoch.

    Parameters
    ----------
    $stochastic_options

    Examples
    --------
    $diabetes
    >>> solver = dprox.solvers.SVRG()
    >>> round(dprox.Lasso(0.1, solver=solver, tol=0.05).fit(X, y).score(X, y), 1)
    0.5
    """

    def _epochs(self, smooth: Sampled) -> Iterator[tuple[list[Array], float]]:
        while True:
            yield _split(smooth.shuffled(), self.batch), 1.0

    def _updater(self, metric: Metric) -> Update:
        def update(batch: Smooth, x: Array, start: Evaluation, step: float) -> Array:
            if x is start.x:
                return metric.descend(x, start.gradient, step)
            here, there = batch([x, start.x])
            return metric.descend(x, start.gradient + here.gradient - there.gradient, step)

        return update


def _split(blocks: Array, size: float) -> list[Array]:
    return np.array_split(blocks, ceil(len(blocks) / size))
