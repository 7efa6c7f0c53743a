"""Cox's partial likelihood, with Breslow's rule for tied times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.losses.base import JointLoss, is_binary

_SMALLEST_SUM = 1e-250  # below this, the sums of exponentials are taken in logarithms
_LOG_RISE = 2.0  # within a period; it overstates the curvature along the margins by about a third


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
    period_ends: Array  # rising values of that, from -inf to the last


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
        own = self._shifted(margins)
        return self._value(self._evaluate(own, False)[0], own)

    def value_and_derivative(self, margins: Array, out: Array) -> float:
        """Each of these rows' derivatives, over its weight, goes into `out`."""
        own = self._shifted(margins)
        log_sums, cumulative = self._evaluate(own, True)
        cumulative -= self._event
        out[self._rows] = cumulative
        return self._value(log_sums, own)

    def hazards(self, margins: Array, n_periods: int, most_periods: int) -> Hazards:
        """So many periods share the events evenly, and up to `most_periods` more divide those.

        Within a period the baseline should rise by a small factor only. Where it rises steeply, as
        after an outlier or under a strong predictor, different rows outweigh the others in turn.
        """
        own = self._shifted(margins)
        log_sums, cumulative = self._evaluate(own, True)
        steps = self._log_baseline(log_sums)
        rises = np.flatnonzero(np.diff(np.floor(steps / _LOG_RISE)))
        rises = rises[:: len(rises) // most_periods + 1]
        even = np.linspace(0, len(log_sums), n_periods + 1).astype(np.intp)
        expected, log_baseline = np.zeros((2, len(margins)))
        expected[self._rows] = cumulative * self._weight
        log_baseline[self._rows] = steps.take(self._events_so_far)
        return Hazards(expected, log_baseline, steps[np.union1d(even, rises)])

    def _shifted(self, margins: Array) -> Array:
        own = margins.take(self._rows)
        own -= own.max()
        return own

    def _evaluate(self, margins: Array, with_hazards: bool) -> tuple[Array, Array]:
        """The logarithm of each event's sum, and perhaps each row's cumulative hazard."""
        risks = np.exp(margins)
        sums = np.cumsum(risks * self._weight).take(self._last_at_risk)
        if len(sums) and sums[0] < _SMALLEST_SUM:
            return self._in_logarithms(margins)
        if with_hazards:
            baseline = np.zeros(len(sums) + 1)
            np.cumsum((self._event_weight / sums)[::-1], out=baseline[1:])
            risks *= baseline.take(self._events_so_far)
        return np.log(sums), risks

    def _in_logarithms(self, margins: Array) -> tuple[Array, Array]:
        """Several times slower, but right even if an outlier has a margin in the thousands."""
        log_sums = np.logaddexp.accumulate(margins + np.log(self._weight))[self._last_at_risk]
        return log_sums, np.exp(margins + self._log_baseline(log_sums)[self._events_so_far])

    def _log_baseline(self, log_sums: Array) -> Array:
        """The cumulative hazard after 0, 1, 2, ... events."""
        jumps = (np.log(self._event_weight) - log_sums)[::-1]
        return np.logaddexp.accumulate(np.append(-np.inf, jumps))

    def _value(self, log_sums: Array, margins: Array) -> float:
        return float(self._event_weight @ (log_sums - margins.take(self._events))) - self._least
