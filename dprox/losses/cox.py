"""Cox's partial likelihood, with Breslow's rule for tied times."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.losses.base import JointLoss, is_binary
from dprox.losses.risk_kernels import expected_events, lower, sum_risk_sets

_LOG_RISE = 2.0  # within a span; it overstates the curvature along the margins by about a third


@documented
@dataclass(frozen=True)
class Cox(JointLoss):
    """Proportional hazards. y has two columns: the time, and 1 for an event or 0 if censored.

    An event at margin m adds `log(S / d) - m`, where S is the weighted sum of `exp(m)` over the
    rows that last as long or longer, and d the weight of the events at that time. `mean` is the
    relative hazard.

    Examples
    --------
    >>> import dprox
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 5))
    >>> time, event = rng.exponential(np.exp(-X[:, 0])), rng.random(100) < 0.8
    >>> model = dprox.GeneralizedLinearModel(0.2, loss=dprox.losses.Cox())
    >>> model.fit(X, np.column_stack([time, event])).coef_.nonzero()[0]
    array([0])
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


class Risks(NamedTuple):
    """The loss at some margins, and what its derivatives are made of.

    A period runs from one time with an event to the next, and period 0 comes before the first. Its
    risk set is the rows that last into it. A row's risk is its weight times `exp(margin)`.
    """

    margins: Array
    value: float
    expected: Array  # for each row, its weight times its cumulative hazard
    share: Array  # for each row, of the risk in the last set that it belongs to
    lasting: Array  # for each period, the share of its risk that the next one still holds
    tops: Array  # for each period, the largest margin in its risk set
    sums: Array  # for each period, its risk over `exp(top)`
    accrued: Array  # for each period, the events expected of its risk set by then

    @np.errstate(all="ignore")  # in periods before the first event, or with nobody at risk
    def log_baseline(self) -> Array:
        """For each period, the cumulative hazard of a row whose margin is zero."""
        return np.log(self.accrued / self.sums) - self.tops


class Hazards(NamedTuple):
    """The curvature at some margins."""

    log_baseline: Array  # see `Risks`
    span_ends: Array  # rising values of that, from -inf to the last


def periods(target: Array, weight: Array) -> tuple[Array, Array]:
    """The times at which the periods after the first begin, and each row's period."""
    times = np.unique(target[target[:, 1] * weight > 0, 0])
    return times, times.searchsorted(target[:, 0], "right").astype(np.uint32)


class RiskSets:
    """The loss of the rows that have weight: a weighted sum, as a function of all margins."""

    def __init__(self, period: Array, event: Array, weight: Array) -> None:
        self.period, self.weight, self.event_weight = period, weight, weight * event
        self.events = np.bincount(period, self.event_weight)  # for each period
        self._divisor = np.where(self.events > 0, self.events, 1.0)

    def at(self, margins: Array) -> Risks:
        period, weight = self.period, self.weight
        risks, tops, observed = lower(margins, weight, self.event_weight, period, len(self.events))
        sums, lasting = sum_risk_sets(np.exp(risks, out=risks), weight, period, tops)
        value = float((self.events * np.log(sums / self._divisor) - observed).sum())
        expected, accrued = expected_events(risks, period, sums, lasting, self.events)
        return Risks(margins, value, expected, risks, lasting, tops, sums, accrued)

    def chi_square(self, risks: Risks) -> float:
        """A bound on Pearson's statistic, each period's events being a draw from its risk set."""
        rows, odds = self._event_rows
        with np.errstate(divide="ignore", over="ignore"):
            return float(odds @ (1 / risks.share.take(rows)))

    def hazards(self, margins: Array, n_spans: int, most_spans: int) -> Hazards:
        """So many spans of periods share the events evenly, and up to `most_spans` divide those.

        Within each the baseline should rise by a small factor only. Where it rises steeply, as
        after an outlier or under a strong predictor, different rows outweigh the others in turn.
        """
        risks, used = self.at(margins), np.flatnonzero(self.events)
        jumps = np.log(self.events[used] / risks.sums[used]) - risks.tops[used]
        steps = np.logaddexp.accumulate(np.append(-np.inf, jumps))
        rises = np.flatnonzero(np.diff(np.floor(steps / _LOG_RISE)))
        rises = rises[:: len(rises) // most_spans + 1]
        so_far = np.append(0.0, np.cumsum(self.events[used]))
        even = so_far.searchsorted(np.linspace(0, so_far[-1], n_spans + 1))
        return Hazards(steps[np.cumsum(self.events > 0)], steps[np.union1d(even, rises)])

    @cached_property
    def _event_rows(self) -> tuple[Array, Array]:
        rows = np.flatnonzero(self.event_weight)
        return rows, self.event_weight[rows] ** 2 / self.events[self.period[rows]]


class FoldRiskSets:
    """The `RiskSets` of each fold, whose values are means. So many are kept for further use."""

    def __init__(
        self, target: Array, weight: Array, part: Array, shares: Array, kept: int = 2
    ) -> None:
        """In place of an event, `target` may give the share of a row's weight that has one."""
        period, event = periods(target, weight)[1], target[:, 1]
        self._shares, self._part_weights = shares, np.bincount(part, weight, shares.shape[1])
        self._weighted = lru_cache(kept)(
            lambda factors: RiskSets(period, event, weight * np.take(factors, part))
        )

    def of_fold(self, fold: int) -> RiskSets:
        return self._weighted(tuple(self._shares[fold]))

    def part_losses(self, fold: int, value: float, margins: Array) -> Array:
        """The fold's loss is shared among its training parts by their weights.

        That of a held-out part is what it adds to theirs. Unlike the loss of the part alone, this
        needs no more than one row in it: see Verweij and van Houwelingen (1993), "Cross-validation
        in survival analysis".
        """
        shares, losses = self._shares[fold], value * self._part_weights
        for part in np.flatnonzero((shares == 0) & (self._part_weights > 0)):
            both = np.where(np.arange(len(shares)) == part, shares.max(), shares)
            losses[part] = (self._weighted(tuple(both)).at(margins).value - value) / shares.max()
        return losses
