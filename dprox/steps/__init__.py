"""Step sizes and momentum."""

from dprox.steps.momentum import BeckTeboulle, Momentum, Nesterov, NoMomentum, OffNearOptimum
from dprox.steps.rules import Backtracking, Fixed, StepRule

__all__ = [
    "Backtracking",
    "BeckTeboulle",
    "Fixed",
    "Momentum",
    "Nesterov",
    "NoMomentum",
    "OffNearOptimum",
    "StepRule",
]
