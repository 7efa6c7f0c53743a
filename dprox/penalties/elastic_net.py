"""The elastic net and its special cases."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.parts import ByValue, require_number
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.penalties.common import (
    Adjustable,
    as_factors,
    column_maxima,
    entry_ratio,
    per_column,
    require_length,
    scale_within,
    soft_threshold,
    store,
)
from dprox.penalties.named import keep_names


@dataclass(frozen=True, eq=False)
class ElasticNet(ByValue, Adjustable):
    """`strength * sum_j factors_j * (l1_ratio * |x_j| + (1 - l1_ratio) * x_j^2 / 2)`.

    A factor of 0 leaves a column unpenalised, and infinity excludes it. `positive` adds `x >= 0`.
    """

    strength: float = 1.0
    l1_ratio: float = 0.5
    factors: Any = None
    positive: bool = False

    # The factors, split so that no arithmetic meets an infinity.
    _finite: ClassVar[Any] = 1.0
    _excluded: ClassVar[Array] = NO_COLUMNS
    _free: ClassVar[Array] = NO_COLUMNS

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        if self.factors is not None:
            keep_names(self, "factors")
            factors = as_factors("penalty factors", self.factors)
            store(self, "factors", factors)
            store(self, "_finite", np.where(np.isinf(factors), 1.0, factors))
            store(self, "_excluded", np.flatnonzero(np.isinf(factors)))
            store(self, "_free", np.flatnonzero(factors == 0))

    @property
    def _l1(self) -> Any:
        return self.strength * self.l1_ratio * self._finite

    @property
    def _l2(self) -> Any:
        return self.strength * (1 - self.l1_ratio) * self._finite

    def value(self, x: Array) -> float:
        if self.positive and x.min(initial=0) < 0:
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
        return self._exclude(x)

    def allowed_steps(self, steps: Array) -> Array:
        return steps

    def conjugate(self, v: Array) -> float | None:
        if self.strength == 0:
            return None
        if self.l1_ratio == 1:
            return 0.0
        excess = np.maximum(self._pull(v) - per_column(self._l1, v), 0)
        l2 = per_column(self._l2, v)
        return float(np.vdot(excess, excess / np.where(l2 > 0, l2, np.inf))) / 2

    def dual_scale(self, v: Array) -> float:
        return scale_within(column_maxima(self._pull(v)), self._l1) if self.l1_ratio == 1 else 1.0

    def free(self, n_columns: int) -> Array:
        return self._free if self.strength else np.delete(np.arange(n_columns), self._excluded)

    def entry_strength(self, v: Array) -> Array | None:
        if self.l1_ratio == 0:
            return None
        return self._exclude(entry_ratio(column_maxima(self._pull(v)), self._l1))

    def restrict(self, columns: Array) -> Penalty:
        return self if self.factors is None else replace(self, factors=self.factors[columns])

    def coordinate_form(self, n_columns: int) -> CoordinateForm:
        return CoordinateForm(
            np.full(n_columns, self._l1, dtype=np.float64),
            np.full(n_columns, self._l2, dtype=np.float64),
            self._exclude(np.full(n_columns, 0.0 if self.positive else -np.inf)),
            self._exclude(np.full(n_columns, np.inf)),
        )

    def validate(self, n_columns: int) -> None:
        require_length("penalty factors", self.factors, n_columns)

    def _pull(self, v: Array) -> Array:
        """How hard a negative gradient pulls each coefficient in a direction that it may take."""
        return self._exclude(np.maximum(v, 0) if self.positive else np.abs(v))

    def _exclude(self, values: Array) -> Array:
        if self._excluded.size:
            values[self._excluded] = 0
        return values


@dataclass(frozen=True, eq=False)
class L1(ElasticNet):
    """The Lasso: `strength * sum_j factors_j * |x_j|`."""

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class Ridge(ElasticNet):
    """`strength * sum_j factors_j * x_j^2 / 2`."""

    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class Zero(ElasticNet):
    """No penalty, and so no duality gap."""

    strength: ClassVar[float] = 0.0  # type: ignore[misc]
    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]
    factors: ClassVar[None] = None  # type: ignore[misc]
    positive: ClassVar[bool] = False  # type: ignore[misc]

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, v: Array, step: Array | float) -> Array:
        return v
