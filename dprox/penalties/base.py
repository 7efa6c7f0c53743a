"""What a penalty must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented


class CoordinateForm(NamedTuple):
    """`sum_j l1_j |x_j| + l2_j x_j^2 / 2` on `lower_j <= x_j <= upper_j`; one entry per column."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array


class BlockForm(NamedTuple):
    """A sum over blocks of a function of each block's norm, which is zero at zero.

    Its slope is the block's `slopes` up to the norm `knee`, and then falls to zero at the rate
    `taper`. `groups` and `slopes` have an entry per column; without groups, each coefficient is a
    block.
    """

    groups: Array | None
    slopes: Array
    knee: float = 0.0
    taper: float = 0.0


@documented
class Penalty(ABC):
    """A function g of the coefficients: a vector, or a matrix with one row per column of the data.

    `value` and `prox` are enough to fit. `conjugate` adds the duality gap, and `entry_strength`
    with `restrict` adds working sets.

    Attributes
    ----------
    convex : bool, default True
        If it is False, a fit finds a stationary point.
    max_step : float, default inf
        The prox is defined for smaller steps only.

    Examples
    --------
    $bowl
    >>> class Halved(dprox.penalties.Penalty):
    ...     def value(self, x):
    ...         return (x**2).sum() / 2
    ...     def prox(self, v, step):
    ...         return v / (1 + step)
    >>> dprox.minimize(bowl, [0, 0], Halved()).x.round(2)
    array([1.5 , 0.25])
    """

    convex = True
    max_step = np.inf

    @abstractmethod
    def value(self, x: Array) -> float:
        """g(x)."""

    @abstractmethod
    def prox(self, v: Array, step: Array | float) -> Array:
        """The minimiser of `g(x) + sum((x - v)^2 / (2 step))`; `step` broadcasts against `v`."""

    def allowed_steps(self, steps: Array) -> Array:
        """Lower these steps, one per column, to ones that `prox` can take: by default, equal."""
        return np.full_like(steps, steps.min(initial=np.inf))

    def scaled(self, alpha: float) -> "Penalty":
        """This penalty at `alpha` times its strength, for `alpha > 0`."""
        return Scaled(self, alpha)

    def conjugate(self, v: Array) -> float | None:
        """`sup <v, x> - g(x)` at a `v` that `dual_scale` made feasible; None if there is no gap."""
        return None

    def dual_scale(self, v: Array) -> float:
        """The largest s in [0, 1] with a finite conjugate at `s * v`; `free` columns have v = 0."""
        return 1.0

    def relaxed(self, x: Array) -> "Penalty":
        """A penalty that is nowhere larger, equal near x, and has a smaller duality gap there."""
        return self

    def standardized(self, scale: Array) -> "Penalty":
        """What applies to `scale * coef`: itself, unless a part is meant in the data's units."""
        return self

    def free(self, n_columns: int) -> Array:
        """The indices of the columns that are not penalised."""
        return np.empty(0, dtype=np.intp)

    def entry_strength(self, v: Array) -> Array | None:
        """Per column, the multiple of g below which the negative gradient `v` moves it from zero.

        Columns that enter together share a value. Free columns give infinity, excluded ones zero.
        None if the penalty does not hold columns at zero.
        """
        return None

    def restrict(self, columns: Array) -> "Penalty":
        """The penalty on these columns, in this order, with the others at zero."""
        raise NotImplementedError

    def closure(self, columns: Array) -> Array:
        """These columns and those that must enter with them, sorted."""
        return np.sort(columns)

    def coordinate_form(self, n_columns: int) -> CoordinateForm | None:
        """The penalty as coordinate descent takes it, if it has that form."""
        return None

    def block_form(self, n_columns: int) -> BlockForm | None:
        """The penalty as block coordinate descent takes it, if it has that form."""
        return None

    def validate(self, n_columns: int) -> None:  # noqa: B027
        """Raise `InputError` if the penalty does not fit data with this many columns."""


@dataclass(frozen=True)
class Scaled(Penalty):
    """`alpha * g(x)`."""

    base: Penalty
    alpha: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "convex", self.base.convex)
        object.__setattr__(self, "max_step", self.base.max_step / self.alpha)

    def value(self, x: Array) -> float:
        return self.alpha * self.base.value(x)

    def prox(self, v: Array, step: Array | float) -> Array:
        return self.base.prox(v, self.alpha * step)

    def allowed_steps(self, steps: Array) -> Array:
        return self.base.allowed_steps(steps)

    def conjugate(self, v: Array) -> float | None:
        conjugate = self.base.conjugate(v / self.alpha)
        return None if conjugate is None else self.alpha * conjugate

    def dual_scale(self, v: Array) -> float:
        return self.base.dual_scale(v / self.alpha)

    def relaxed(self, x: Array) -> Penalty:
        return Scaled(self.base.relaxed(x), self.alpha)

    def standardized(self, scale: Array) -> Penalty:
        return Scaled(self.base.standardized(scale), self.alpha)

    def free(self, n_columns: int) -> Array:
        return self.base.free(n_columns)

    def entry_strength(self, v: Array) -> Array | None:
        return self.base.entry_strength(v / self.alpha)

    def restrict(self, columns: Array) -> Penalty:
        return Scaled(self.base.restrict(columns), self.alpha)

    def closure(self, columns: Array) -> Array:
        return self.base.closure(columns)

    def coordinate_form(self, n_columns: int) -> CoordinateForm | None:
        form = self.base.coordinate_form(n_columns)
        return form and form._replace(l1=self.alpha * form.l1, l2=self.alpha * form.l2)

    def validate(self, n_columns: int) -> None:
        self.base.validate(n_columns)
