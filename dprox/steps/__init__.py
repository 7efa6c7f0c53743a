"""Step sizes: rules and momentum for FISTA, subgradient schedules, and per-coordinate steps."""

from collections.abc import Callable
from numbers import Real

from dprox.parameters import choose
from dprox.steps.adaptive import AdaGrad, Adam, Adaptive, AMSGrad, RMSProp
from dprox.steps.momentum import BeckTeboulle, Momentum, Nesterov, NoMomentum, OffNearOptimum
from dprox.steps.rules import Backtracking, Fixed, PowerIteration, StepRule
from dprox.steps.schedules import (
    Constant,
    Diminishing,
    LineSearch,
    Plateau,
    Polyak,
    Schedule,
    Situation,
    Staged,
)

__all__ = [
    "AMSGrad",
    "AdaGrad",
    "Adam",
    "Adaptive",
    "Backtracking",
    "BeckTeboulle",
    "Constant",
    "Diminishing",
    "Fixed",
    "LineSearch",
    "Momentum",
    "Nesterov",
    "NoMomentum",
    "OffNearOptimum",
    "Plateau",
    "Polyak",
    "PowerIteration",
    "RMSProp",
    "Schedule",
    "Situation",
    "Staged",
    "StepRule",
]

_RULES: dict[str, Callable[[], StepRule]] = {"backtracking": Backtracking, "power": PowerIteration}
_MOMENTA: dict[str, Callable[[], Momentum]] = {
    "beck_teboulle": BeckTeboulle,
    "nesterov": Nesterov,
    "none": NoMomentum,
    "off_near_optimum": OffNearOptimum,
}
_SCHEDULES: dict[str, Callable[[], Schedule]] = {
    "polyak": Polyak,
    "diminishing": Diminishing,
    "staged": Staged,
    "plateau": Plateau,
    "backtracking": LineSearch,
}


def resolve_rule(step: str | float | StepRule) -> StepRule:
    """FISTA's step rule, from itself, its name or a fixed size."""
    if isinstance(step, Real):
        return Fixed(float(step))
    return choose("step", step, StepRule, _RULES)


def resolve_momentum(momentum: str | Momentum) -> Momentum:
    """The momentum, from itself or its name."""
    return choose("momentum", momentum, Momentum, _MOMENTA)


def resolve_schedule(step: str | float | Schedule) -> Schedule:
    """A subgradient schedule, from itself, its name or a constant size."""
    if isinstance(step, Real):
        return Constant(float(step))
    return choose("step", step, Schedule, _SCHEDULES)
