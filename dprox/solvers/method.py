"""What a method object provides, as `solver=` of an estimator or `method=` of `minimize`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.loop import State
from dprox.solvers.smooth import Smooth


class Method(ABC):
    """An algorithm with its options."""

    default_tol: ClassVar[float] = 1e-6
    patience: ClassVar[float] = 200  # iterations without any progress that count as a stall
    takes_kinks: ClassVar[bool] = False

    @abstractmethod
    def iterate(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None = None
    ) -> Iterator[State]:
        """The start, then each iteration's state; `scaling` guesses 1/curvature per row of x."""

    def resume(
        self, smooth: Smooth, penalty: Penalty, x0: Array, scaling: Array | None, inertia: Array
    ) -> Iterator[State]:
        """Carry on from a state's saved inertia. A method that has none starts again from x0."""
        return self.iterate(smooth, penalty, x0, scaling)
