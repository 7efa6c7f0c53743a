"""Cox's partial likelihood, with Breslow's rule for tied times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.losses.base import JointLoss, is_binary

_SMALLEST_SUM = 1e-250  # below this, the sums of exponentials are taken in logarithms


@dataclass(frozen=True)
class Cox(JointLoss):
    """Proportional hazards. y has two columns: the time, and 1 for an event or 0 if censored.

    An event adds `log(S / d) - m`, where S is the weighted sum of `exp(m)` over the rows that last
    as long or longer, and d the weight of the events at that time. `mean` is the relative hazard.
    """

    rowwise = False
    valid_targets = "a time and then an event (1, or 0 if censored)"

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        raise InputError("The Cox loss compares rows with each other, so one row has no loss.")

    def margin_shape(self, target_shape: tuple[int, ...]) -> tuple[int, ...]:
        if target_shape != (2,):
            raise InputError(
                "For the Cox loss, y must have two columns, the time and the event, "
                f"not {np.prod(target_shape, dtype=int)}."
            )
        return ()

    def accepts(self, target: Array) -> Array:
        return is_binary(target) | (np.arange(target.shape[-1]) == 0)

    @np.errstate(over="ignore")
    def mean(self, margin: Array) -> Array:
        return np.exp(margin)


class Hazards(NamedTuple):
    """The curvature at some margins. The vectors have an entry for every row."""

    expected: Array  # a row's weight times its cumulative hazard: the events expected of it
    log_baseline: Array  # the cumulative hazard at its time, of a row with a fixed margin
    period_ends: Array  # values of that which divide the events evenly, from -inf to the last


class RiskSets:
    """The loss of some rows: a weighted sum, as a function of the margins of all rows."""

    def __init__(self, target: Array, weight: Array, rows: Array) -> None:
        """`rows` have weight, and come from the latest time to the earliest."""
        time, self._event, self._weight = target[rows, 0], target[rows, 1] > 0, weight[rows]
        self._rows, self._events = rows, np.flatnonzero(self._event)
        self._event_weight = self._weight[self._events]
        last = np.diff(time, append=-np.inf) != 0  # of the rows with its time
        ties = np.cumsum(last) - last
        event_ties = ties[self._events]
        self._last_at_risk = np.flatnonzero(last)[event_ties]
        counts = np.bincount(event_ties, minlength=int(last.sum()))
        self._events_so_far = np.cumsum(counts[::-1])[::-1][ties]
        totals = np.bincount(event_ties, self._event_weight)
        self._least = float(xlogy(totals, totals).sum())

    def value(self, margins: Array) -> float:
        return self._evaluate(margins.take(self._rows), False)[0]

    def value_and_derivative(self, margins: Array, out: Array) -> float:
        """Each of these rows' derivatives, over its weight, goes into `out`."""
        value, expected = self._evaluate(margins.take(self._rows), True)
        expected -= self._event
        out[self._rows] = expected
        return value

    @np.errstate(divide="ignore")
    def hazards(self, margins: Array, n_periods: int) -> Hazards:
        own = margins.take(self._rows)
        expected = self._evaluate(own, True)[1]
        log_baseline = np.log(expected) - own
        marks = np.append(-np.inf, log_baseline[self._events[::-1]])
        ends = marks[np.linspace(0, len(marks) - 1, n_periods + 1).astype(np.intp)]
        ends[-1] = log_baseline.max()
        vectors = np.zeros((2, len(margins)))
        vectors[0, self._rows], vectors[1, self._rows] = expected * self._weight, log_baseline
        return Hazards(vectors[0], vectors[1], np.unique(ends))

    def _evaluate(self, margins: Array, with_hazards: bool) -> tuple[float, Array]:
        """The value, and perhaps each row's cumulative hazard. The margins are shifted in place."""
        margins -= margins.max()
        risks = np.exp(margins)
        sums = np.cumsum(risks * self._weight).take(self._last_at_risk)
        if len(sums) and sums[0] < _SMALLEST_SUM:
            return self._in_logarithms(margins)
        if with_hazards:
            baseline = np.zeros(len(sums) + 1)
            np.cumsum((self._event_weight / sums)[::-1], out=baseline[1:])
            risks *= baseline.take(self._events_so_far)
        return self._value(np.log(sums), margins), risks

    def _in_logarithms(self, margins: Array) -> tuple[float, Array]:
        """Several times slower, but right even if an outlier has a margin in the thousands."""
        log_sums = np.logaddexp.accumulate(margins + np.log(self._weight))[self._last_at_risk]
        jumps = np.append(-np.inf, (np.log(self._event_weight) - log_sums)[::-1])
        log_baseline = np.logaddexp.accumulate(jumps)[self._events_so_far]
        return self._value(log_sums, margins), np.exp(margins + log_baseline)

    def _value(self, log_sums: Array, margins: Array) -> float:
        log_sums -= margins.take(self._events)
        return float(self._event_weight @ log_sums) - self._least
