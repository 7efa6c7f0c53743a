"""Where a path may end before its last alpha, judged by the solutions so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.solvers.problem.goals import Estimate

PATIENCE = 1.4  # how far alpha falls after the best one before a rise counts: 5 default alphas
HALVING = 1.999  # a grid's own factor of two may round below 2
WORTHWHILE = 2e-3  # of the validation error, gained while alpha halves
_OF_ALL_GAINS = 1e-2  # the same, of what the whole path has gained: the stricter for weak signals
_NEARLY = 3  # times a negligible gain; near the end, each halving gains a quarter of the one before
_CLEAR_RISE = 1e-2  # of the error of a single split, which has no standard error


class TooManyFeatures(InputError):
    """Even the first alpha selects more than `max_features` columns."""


class Trend(NamedTuple):
    """The solutions so far, with a row for each alpha."""

    alphas: Array
    validation: Array  # each split's mean loss on the rows that it holds out
    training: Array  # the splits' mean loss on their own rows
    selected: Array  # the number of columns in the fit on all rows
    shape: tuple[int, int]  # of the data


@dataclass(frozen=True, eq=False)
class Ending:
    """`held_out` is splits x parts. Split k is fold k + 1, and fold 0 is the fit on all rows."""

    held_out: Array | None = None
    max_features: int | None = None
    not_above: float = np.inf  # an alpha that the validation error cannot end the path above

    @property
    def applies(self) -> bool:
        return self.held_out is not None or self.max_features is not None

    def _validation(self, part_losses: Array, part_weights: Array) -> Array:
        assert self.held_out is not None
        totals = np.where(self.held_out[:, None, :] > 0, part_losses[1:], 0).sum(axis=2)
        return totals.T / (self.held_out @ part_weights)

    def trend(
        self,
        alphas: Array,
        paths: Sequence[Sequence[Estimate]],
        part_weights: Array,
        shape: tuple[int, int],
    ) -> Trend:
        """Of each fold's estimates at these alphas."""
        selected = np.array([len(estimate.support) for estimate in paths[0]])
        if self.held_out is None:
            return Trend(alphas, np.empty((len(alphas), 0)), np.empty(0), selected, shape)
        losses = np.array([[estimate.part_losses for estimate in path] for path in paths])
        training = np.mean([[estimate.value for estimate in path] for path in paths[1:]], axis=0)
        return Trend(alphas, self._validation(losses, part_weights), training, selected, shape)

    def length(self, trend: Trend, known: int = 0) -> int | None:
        """How many alphas the path has, or None if it goes on. The first `known` do not end it."""
        for last in range(known, len(trend.alphas)):
            if self.max_features is not None and trend.selected[last] > self.max_features:
                return last
            may_end = self.held_out is not None and trend.alphas[last] <= self.not_above
            ended = may_end and _has_ended(trend, last)
            if ended and not self._falls_later(trend, last):
                return last + 1
        return None

    def _falls_later(self, trend: Trend, last: int) -> bool:
        """Whether a smaller alpha that is solved already has a clearly lower error."""
        crowded = np.maximum.accumulate(trend.selected) > (self.max_features or np.inf)
        mean = np.nan_to_num(trend.validation.mean(axis=1), nan=np.inf)
        lowest = mean[: last + 1].min()
        return bool(lowest - mean[~crowded].min() > WORTHWHILE * abs(lowest))


def is_levelling(trend: Trend) -> bool:
    """Whether the validation error falls so slowly that the path may end within a few alphas."""
    mean = np.nan_to_num(trend.validation.mean(axis=1), nan=np.inf)
    earlier = mean[trend.alphas >= HALVING * trend.alphas[-1]]
    return bool(len(earlier) and earlier.min() - mean.min() <= _NEARLY * _negligible(mean))


def _negligible(mean: Array) -> float:
    """A gain that is not worth another halving of alpha, given the mean errors so far."""
    return float(min(WORTHWHILE * abs(mean.min()), _OF_ALL_GAINS * (mean[0] - mean.min())))


def _has_ended(trend: Trend, last: int) -> bool:
    alphas, errors = trend.alphas[: last + 1], trend.validation[: last + 1]
    mean = np.nan_to_num(errors.sum(axis=1) / errors.shape[1], nan=np.inf)
    best, twice = int(mean.argmin()), int((alphas >= HALVING * alphas[-1]).sum()) - 1
    negligible = _negligible(mean)
    if last - best >= 2 and alphas[best] >= PATIENCE * alphas[-1]:
        # Taken split by split, the rise is free of how hard each split happens to be.
        rises = errors[-1] - errors[best]
        chance = 2 * standard_error(rises) if len(rises) > 1 else _CLEAR_RISE * abs(mean[best])
        if mean[-1] - mean[best] > max(chance, negligible):
            return True
    earlier = min(twice, last - 2)
    if earlier < 0 or not (gain := mean[: earlier + 1].min() - mean[best]) <= negligible:
        return False
    # The error is also level between a few strong columns and many weak ones. There the training
    # loss falls no faster, and the idle columns could yet gain much.
    fitted = trend.training[earlier] - trend.training[last]
    overfits = fitted > 0 and gain < fitted / 2
    return bool(overfits or _hidden_gain(trend, earlier, last) <= negligible)


def _hidden_gain(trend: Trend, earlier: int, last: int) -> float:
    """The most that the idle columns could gain, if all their effects were just too weak to show.

    An effect at the threshold is worth what a column in use gains as alpha falls from there to 0.
    Noise moves each gradient, so if few columns have entered, most effects lie well below that.
    """
    (n_rows, n_columns), selected = trend.shape, trend.selected[last]
    if not (idle := n_columns - selected):
        return 0.0
    shrinkage = (trend.alphas[earlier] / trend.alphas[last]) ** 2 - 1
    each = abs(trend.training[earlier] - trend.training[last]) / (shrinkage * selected or np.nan)
    entered = max(selected - trend.selected[earlier], 0) + 1
    below = max(-ndtri(min(entered / idle, 0.5)), 0.0) * np.sqrt(abs(trend.training[last]) / n_rows)
    return float(idle * np.maximum(np.sqrt(each) - below, 0.0) ** 2)


def standard_error(values: Array) -> Array:
    """Of the mean over the last axis; zero for a single value."""
    return values.std(axis=-1) / np.sqrt(max(values.shape[-1] - 1, 1))
