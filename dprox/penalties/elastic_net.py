"""The elastic net and its special cases."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dprox.arrays import NO_COLUMNS, Array, Bounds, PerColumn
from dprox.docstrings import documented
from dprox.parameters import ByValue, require_number
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.penalties.common import (
    WithStrength,
    as_bounds,
    as_factors,
    column_maxima,
    per_column,
    ratio_or_inf,
    require_length,
    scale_within,
    soft_threshold,
    store,
    within,
)
from dprox.penalties.named import keep_names, refuse_names, waits_for_names


@documented
@dataclass(frozen=True, eq=False)
class ElasticNet(ByValue, WithStrength):
    """`strength * sum_j factors_j * (l1_ratio * |x_j| + (1 - l1_ratio) * x_j^2 / 2)`.

    Parameters
    ----------
    $strength
    l1_ratio : float, default 0.5
        The share of L1, from 0 to 1.
    $elastic_net_options

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.ElasticNet(2.0, l1_ratio=0.5)
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([1., 0.])
    """

    strength: float = 1.0
    l1_ratio: float = 0.5
    factors: Any = None
    positive: bool = False
    bounds: Any = None

    # The factors, split so that no arithmetic meets an infinity.
    _finite: ClassVar[Any] = 1.0
    _excluded: ClassVar[Array] = NO_COLUMNS
    _free: ClassVar[Array] = NO_COLUMNS

    if TYPE_CHECKING:  # what may be given; it is kept as arrays

        def __init__(
            self,
            strength: float = 1.0,
            l1_ratio: float = 0.5,
            factors: PerColumn | None = None,
            positive: bool = False,
            bounds: Bounds | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        if waits_for_names(self, "factors", "bounds"):
            return
        if self.factors is not None:
            keep_names(self, "factors")
            factors = as_factors("penalty factors", self.factors)
            store(self, "factors", factors)
            store(self, "_finite", np.where(np.isinf(factors), 1.0, factors))
            store(self, "_excluded", np.flatnonzero(np.isinf(factors)))
            store(self, "_free", np.flatnonzero(factors == 0))
        if self.bounds is None:
            vars(self).pop("bounds", None)  # so that older checkpoints keep their signature
        else:
            store(self, "bounds", as_bounds(self.bounds))

    @property
    def _l1(self) -> Any:
        return self.strength * self.l1_ratio * self._finite

    @property
    def _l2(self) -> Any:
        return self.strength * (1 - self.l1_ratio) * self._finite

    def value(self, x: Array) -> float:
        if self.positive and x.min(initial=0) < 0:
            return np.inf
        if self.bounds is not None and not within(x, self._clipped(x)):
            return np.inf
        if self._excluded.size and x[self._excluded].any():
            return np.inf
        weighted = x if self.factors is None else x * per_column(self._finite, x)
        total = self.l1_ratio * np.abs(weighted).sum()
        if self.l1_ratio < 1:
            total += (1 - self.l1_ratio) / 2 * np.vdot(weighted, x)
        return float(self.strength * total)

    def prox(self, v: Array, step: Array | float) -> Array:
        threshold = step * per_column(self._l1, v)
        x = np.maximum(v - threshold, 0) if self.positive else soft_threshold(v, threshold)
        if self.l1_ratio < 1:
            x /= 1 + step * per_column(self._l2, v)
        return self._exclude(x if self.bounds is None else self._clipped(x))

    def allowed_steps(self, steps: Array) -> Array:
        return steps

    def conjugate(self, v: Array) -> float | None:
        if self.strength == 0:
            return None
        if self.l1_ratio == 1 and self.bounds is None:
            return 0.0
        excess = np.maximum(self._gradient_sizes(v) - per_column(self._l1, v), 0)
        l2 = per_column(self._l2, v)
        if self.bounds is None:
            return float(np.vdot(excess, excess / np.where(l2 > 0, l2, np.inf))) / 2
        size = np.minimum(ratio_or_inf(excess, l2), self._to_bound(v))
        size[np.isinf(size)] = 0  # `dual_scale` has left only rounding error in this excess
        return float(np.vdot(size, excess - l2 * size / 2))

    def dual_scale(self, v: Array) -> float:
        if self.l1_ratio < 1:
            return 1.0
        sizes = self._gradient_sizes(v)
        if self.bounds is not None:
            sizes = sizes * np.isinf(self._to_bound(v))
        return scale_within(column_maxima(sizes), self._l1)

    def relaxed(self, x: Array) -> Penalty:
        """Without the bounds that x is far from, whose distance would multiply any violation."""
        if self.bounds is None:
            return self
        lower, upper = self.bounds
        lower = np.where(2 * column_maxima(-x) >= -lower, lower, -np.inf)
        upper = np.where(2 * column_maxima(x) >= upper, upper, np.inf)
        return self._with(bounds=np.array([lower, upper]))

    def standardized(self, scale: Array) -> Penalty:
        if self.bounds is None:
            return self
        given = self.bounds.reshape(2, -1)
        with np.errstate(over="ignore"):
            bounds = given * scale
        beyond = np.abs(bounds / scale) > np.abs(given)  # by rounding, back in the data's units
        return self._with(bounds=np.where(beyond, np.nextafter(bounds, 0), bounds))

    def free(self, n_columns: int) -> Array:
        return self._free if self.strength else np.delete(np.arange(n_columns), self._excluded)

    def entry_strength(self, v: Array) -> Array | None:
        if self.l1_ratio == 0:
            return None
        return self._exclude(ratio_or_inf(column_maxima(self._gradient_sizes(v)), self._l1))

    def restrict(self, columns: Array) -> Penalty:
        given = {} if self.factors is None else {"factors": self.factors[columns]}
        if np.ndim(self.bounds) == 2:
            given["bounds"] = self.bounds[:, columns]
        return replace(self, **given) if given else self

    def coordinate_form(self, n_columns: int) -> CoordinateForm:
        lower, upper = (-np.inf, np.inf) if self.bounds is None else self.bounds
        return CoordinateForm(
            np.full(n_columns, self._l1, dtype=np.float64),
            np.full(n_columns, self._l2, dtype=np.float64),
            self._exclude(np.full(n_columns, 0.0 if self.positive else lower)),
            self._exclude(np.full(n_columns, upper)),
        )

    def validate(self, n_columns: int) -> None:
        refuse_names(self)
        require_length("penalty factors", self.factors, n_columns)
        if self.bounds is not None:
            require_length("bounds", self.bounds[0], n_columns)

    def _gradient_sizes(self, v: Array) -> Array:
        """The size of each negative gradient, or zero if its coefficient may not move that way."""
        sizes = np.maximum(v, 0) if self.positive else np.abs(v)
        return self._exclude(sizes if self.bounds is None else sizes * (self._to_bound(v) > 0))

    def _to_bound(self, v: Array) -> Array:
        """The distance from zero to the bound that `v` points at."""
        lower, upper = self.bounds
        return np.where(v > 0, per_column(upper, v), -per_column(lower, v))

    def _clipped(self, x: Array) -> Array:
        lower, upper = self.bounds
        return np.clip(x, per_column(lower, x), per_column(upper, x))

    def _exclude(self, values: Array) -> Array:
        if self._excluded.size:
            values[self._excluded] = 0
        return values


@documented
@dataclass(frozen=True, eq=False)
class L1(ElasticNet):
    """The Lasso: `strength * sum_j factors_j * |x_j|`.

    Parameters
    ----------
    $strength
    $elastic_net_options

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.L1(factors=[1, 0])
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([2. , 0.5])
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]

    if TYPE_CHECKING:  # what may be given; it is kept as arrays

        def __init__(
            self,
            strength: float = 1.0,
            factors: PerColumn | None = None,
            positive: bool = False,
            bounds: Bounds | None = None,
        ) -> None: ...


@documented
@dataclass(frozen=True, eq=False)
class Ridge(ElasticNet):
    """`strength * sum_j factors_j * x_j^2 / 2`.

    Parameters
    ----------
    $strength
    $elastic_net_options

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.Ridge()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([1.5 , 0.25])
    """

    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]

    if TYPE_CHECKING:  # what may be given; it is kept as arrays

        def __init__(
            self,
            strength: float = 1.0,
            factors: PerColumn | None = None,
            positive: bool = False,
            bounds: Bounds | None = None,
        ) -> None: ...


@documented
@dataclass(frozen=True, eq=False)
class Zero(ElasticNet):
    """No penalty, and so no duality gap.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.Zero()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([3. , 0.5])
    """

    strength: ClassVar[float] = 0.0  # type: ignore[misc]
    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]
    factors: ClassVar[None] = None  # type: ignore[misc]
    positive: ClassVar[bool] = False  # type: ignore[misc]
    bounds: ClassVar[None] = None  # type: ignore[misc]

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, v: Array, step: Array | float) -> Array:
        return v
