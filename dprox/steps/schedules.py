"""Step sizes for the subgradient method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import hypot, inf, sqrt
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.parameters import require_count, require_number


class Situation(NamedTuple):
    """What a schedule is told before each step."""

    iteration: int  # from 1
    value: float  # the objective here
    subgradient: Array  # in the coordinates in which the step is taken
    best: float  # the lowest objective so far, this one included
    first: float  # the objective at the start
    idle: int = 0  # iterations since `best` last fell
    last_step: float | None = None


class Schedule(ABC):
    """A rule that keeps no state and evaluates nothing."""

    @abstractmethod
    def step(self, now: Situation) -> float:
        """The step to take."""

    def retry(self, step: float, trials: int) -> float | None:
        """A step to try instead, after so many that did not lower the objective; None goes on."""
        return None


@documented
@dataclass(frozen=True)
class Constant(Schedule):
    """Always `size`. It ends at a distance from the optimum in proportion to that.

    Parameters
    ----------
    size : float
        The step.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.Constant(0.1))
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    size: float

    def __post_init__(self) -> None:
        require_number("step", self.size)

    def step(self, now: Situation) -> float:
        return self.size


@documented
@dataclass(frozen=True)
class Diminishing(Schedule):
    """`initial / k^power`. Power 1/2 suits any convex function, and 1 a strongly convex one.

    Parameters
    ----------
    initial : float, default 1.0
        The first step.
    power : float, default 0.5
        How fast it falls with the iteration k.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.Diminishing(0.5))
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    initial: float = 1.0
    power: float = 0.5

    def __post_init__(self) -> None:
        require_number("initial", self.initial)
        require_number("power", self.power, 0, 1, closed=True)

    def step(self, now: Situation) -> float:
        return self.initial / now.iteration**self.power


@documented
@dataclass(frozen=True)
class LineSearch(Diminishing):
    """The diminishing step, shrunk until the objective falls, with at most `trials` tries.

    The last one is taken in any case: at a kink, no step along a subgradient need go downhill.

    Parameters
    ----------
    initial, power : float, default 1.0 and 0.5
        As in `Diminishing`.
    shrink : float, default 0.5
        The factor between tries.
    trials : int, default 4
        The most tries in an iteration.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.LineSearch())
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    shrink: float = 0.5
    trials: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("shrink", self.shrink, 0, 1)
        require_count("trials", self.trials)

    def retry(self, step: float, trials: int) -> float | None:
        return self.shrink * step if trials < self.trials else None


@documented
@dataclass(frozen=True)
class Polyak(Schedule):
    """`min(safety * (value - target) / ||subgradient||^2, cap)`, which needs no scale.

    Parameters
    ----------
    optimum : float, optional
        The least value of the objective, which is then the target.
    margin : float, default 0.1
        Without `optimum`, the target lies below the best value so far, by `margin / sqrt(k)` of
        that value or of the total decrease, whichever is larger. The best value itself would give
        a step of zero.
    safety : float, default 1.0
        A factor on the step.
    cap : float, optional
        The largest step.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.Polyak(optimum=0))
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    optimum: float | None = None
    margin: float = 0.1
    safety: float = 1.0
    cap: float | None = None

    def __post_init__(self) -> None:
        require_number("margin", self.margin)
        require_number("safety", self.safety, 0, 2)
        if self.optimum is not None:
            require_number("optimum", self.optimum, -inf)
        if self.cap is not None:
            require_number("cap", self.cap)

    def step(self, now: Situation) -> float:
        squared = float(np.vdot(now.subgradient, now.subgradient))
        if squared == 0:  # only the penalty is left to lower
            return min(now.last_step or 1.0, self.cap or inf)
        return min(self.safety * max(now.value - self._target(now), 0) / squared, self.cap or inf)

    def _target(self, now: Situation) -> float:
        if self.optimum is not None:
            return self.optimum
        scale = max(abs(now.best), abs(now.first - now.best)) or 1.0
        return now.best - self.margin * scale / sqrt(now.iteration)


@documented
@dataclass(frozen=True)
class Staged(Schedule):
    """A `large` step, then one that shrinks by `decay` each iteration, then a `small` one.

    Parameters
    ----------
    large, small : float, default 1.0 and 1e-3
        The first and last steps.
    decay : float, default 0.98
        The factor for each iteration between them.
    hold : int, optional
        The iterations that the first stage lasts.
    patience : int, default 10
        Without `hold`, it lasts until this many iterations bring no new best.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.Staged(large=0.5))
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    large: float = 1.0
    small: float = 1e-3
    decay: float = 0.98
    hold: int | None = None
    patience: int = 10

    def __post_init__(self) -> None:
        require_number("small", self.small)
        require_number("large", self.large, self.small, closed=True)
        require_number("decay", self.decay, 0, 1)
        require_count("patience", self.patience)
        if self.hold is not None:
            require_count("hold", self.hold)

    def step(self, now: Situation) -> float:
        last = now.last_step or self.large
        holding = now.idle < self.patience if self.hold is None else now.iteration <= self.hold
        return last if holding and last == self.large else max(self.decay * last, self.small)


@documented
@dataclass(frozen=True)
class Plateau(Schedule):
    """`initial / sqrt(k)`, wound back to a `boost` times larger step when progress stops.

    Parameters
    ----------
    initial : float, default 1.0
        The first step.
    patience : int, default 50
        The iterations without a new best before the first boost. The next waits twice as long, and
        so on, which leaves the step time to shrink.
    boost : float, default 3.0
        The factor on the step.

    Examples
    --------
    $bowl
    >>> method = dprox.solvers.Subgradient(step=dprox.steps.Plateau(0.5))
    >>> dprox.minimize(bowl, [0, 0], method=method, tol=0, max_iter=100).x.round(1)
    array([3. , 0.5])
    """

    initial: float = 1.0
    patience: int = 50
    boost: float = 3.0

    def __post_init__(self) -> None:
        require_number("initial", self.initial)
        require_count("patience", self.patience)
        require_number("boost", self.boost, 1)

    def step(self, now: Situation) -> float:
        if now.last_step is None:
            return self.initial
        waits, rest = divmod(now.idle, self.patience)
        if rest == 0 and waits.bit_count() == 1:
            return min(self.boost * now.last_step, self.initial)
        return 1 / hypot(1 / now.last_step, 1 / self.initial)
