"""The validation error behind each name of `scoring`. Its functions run on workers too."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.tallies import Tally
from dprox.errors import InputError
from dprox.losses import Binomial, Gamma, Logistic, Multinomial, Poisson, Tweedie
from dprox.losses.base import Loss
from dprox.models.prediction.outputs import chosen_class, class_probabilities, has_link
from dprox.models.scoring.concordance import Concordance
from dprox.models.scoring.ranking import Ranking
from dprox.models.scoring.tallies import Means, Ranks, Unexplained

if TYPE_CHECKING:
    from dprox.fit.request import Fit
    from dprox.models.fitting.runs import Run
    from dprox.models.validation.folds import SplitBatch

Terms = Callable[[Array, Array], Array]  # of targets and margins, called as a loss is


class ErrorMetric(NamedTuple):
    """An error, so lower is better.

    `tally` gives what starts a run's tallies, which take a pass. Without one the error is
    `(scale * mean loss) ** power`, which every fit has measured already.
    """

    name: str
    tally: Callable[["Run"], Callable[[], Tally]] | None = None
    scale: float = 1.0
    power: float = 1.0

    @property
    def loss_scale(self) -> float | None:
        """The error over the mean loss, if it is a multiple of that."""
        return self.scale if self.tally is None and self.power == 1 else None

    def errors(self, run: "Run", fit: "Fit", batch: "SplitBatch") -> Array:
        """The fit's validation errors, as alphas x splits."""
        parts, activity = batch.validation, run.settings.activity
        if self.tally is None:
            totals = np.where(parts[:, None, :] > 0, fit.part_losses[1:], 0).sum(axis=2)
            errors = (self.scale * totals.T / (parts @ fit.part_weights)) ** self.power
        else:
            activity.start_scoring()
            given = fit, self.tally(run), run.labels, batch.folds, parts
            errors = run.session.validation_errors(*given)
        activity.note_error(float(np.fmin.reduce(errors.mean(axis=1))))
        return errors


def choose_metric(scoring: Any, loss: Loss, n_tasks: int) -> ErrorMetric:
    """The error behind one of scikit-learn's scoring names; for None, the loss."""
    offered = _for_classes(loss, n_tasks) if loss.classifies else _for_numbers(loss, n_tasks)
    offered.setdefault(None, ErrorMetric(f"{type(loss).__name__} loss"))
    if not isinstance(scoring, str | None) or scoring not in offered:
        names = ", ".join(repr(name) for name in offered if name is not None)
        raise InputError(
            f"scoring must be one of {names} or None for this loss and target, "
            f"not {scoring!r}. For other scores use scikit-learn's GridSearchCV."
        )
    return offered[scoring]


def _for_numbers(loss: Loss, n_tasks: int) -> dict[str | None, ErrorMetric]:
    if not loss.rowwise:
        return {"concordance": ErrorMetric("1 - concordance", lambda run: Concordance)}
    squared = _mean("mean squared error", partial(_squared_error, loss))
    root = _mean("root mean squared error", partial(_squared_error, loss), _mean_root)
    offered: dict[str | None, ErrorMetric] = {}
    if loss.quadratic:
        offered[None] = squared = ErrorMetric(squared.name, scale=2 / n_tasks)
        root = ErrorMetric(root.name, scale=2, power=0.5) if n_tasks == 1 else root
    offered |= {
        "neg_mean_squared_error": squared,
        "neg_root_mean_squared_error": root,
        "neg_mean_absolute_error": _mean("mean absolute error", partial(_absolute_error, loss)),
        "r2": ErrorMetric(
            "1 - R^2", lambda run: partial(Unexplained, partial(_squared_error, loss))
        ),
    }
    if isinstance(loss, Binomial) and n_tasks == 1:
        offered |= _RANKINGS
    return offered | _deviances(loss, n_tasks)


def _deviances(loss: Loss, n_tasks: int) -> dict[str | None, ErrorMetric]:
    """Each of these losses is half its deviance."""
    offered: dict[str | None, ErrorMetric] = {}
    if isinstance(loss, Poisson | Gamma | Tweedie):  # their margins are all the log of the mean
        for name, other in ("Poisson", Poisson()), ("gamma", Gamma()), ("Tweedie", Tweedie()):
            metric = ErrorMetric(f"{name} deviance", scale=2 / n_tasks)
            if type(loss) is not type(other):
                metric = _mean(metric.name, partial(_deviance, other))
            offered[f"neg_mean_{name.lower()}_deviance"] = metric
    if isinstance(loss, Binomial):
        offered["neg_mean_binomial_deviance"] = ErrorMetric("binomial deviance", scale=2 / n_tasks)
    return offered


def _for_classes(loss: Loss, width: int) -> dict[str | None, ErrorMetric]:
    offered: dict[str | None, ErrorMetric] = {
        "accuracy": _mean("error rate", _misclassified),
        "balanced_accuracy": _mean("balanced error rate", _missed_by_class, _mean_over_classes),
    }
    if has_link(loss):
        offered["neg_brier_score"] = _mean("Brier score", partial(_brier_score, loss))
    if isinstance(loss, Logistic | Multinomial):
        offered[None] = offered["neg_log_loss"] = ErrorMetric("log loss")
    return offered | (_RANKINGS if width <= 2 else {})


def _mean_over_terms(means: Array) -> Array:
    return means.mean(axis=1)


def _mean(
    name: str, terms: Terms, finish: Callable[[Array], Array] = _mean_over_terms
) -> ErrorMetric:
    return ErrorMetric(name, lambda run: partial(Means, terms, finish))


def _start_ranks(score: Callable[[Ranking], Array], run: "Run") -> Callable[[], Tally]:
    return partial(Ranks, score, (1, 1) if run.labels is None else run.labels.weights.tolist())


_RANKINGS: dict[str | None, ErrorMetric] = {
    "roc_auc": ErrorMetric("1 - ROC AUC", partial(_start_ranks, Ranking.roc_auc)),
    "average_precision": ErrorMetric(
        "1 - average precision", partial(_start_ranks, Ranking.average_precision)
    ),
}


def _squared_error(loss: Loss, target: Array, margin: Array) -> Array:
    return (loss.mean(margin) - target) ** 2


def _mean_root(means: Array) -> Array:
    return np.sqrt(means).mean(axis=1)


def _absolute_error(loss: Loss, target: Array, margin: Array) -> Array:
    return np.abs(loss.mean(margin) - target)


def _deviance(loss: Loss, target: Array, margin: Array) -> Array:
    if not loss.accepts(target).all():
        raise InputError(f"y must hold {loss.valid_targets} for this scoring.")
    return 2 * loss.value(target, margin)


def _misclassified(target: Array, margin: Array) -> Array:
    return (chosen_class(margin)[..., None] != target).astype(np.float64)


def _missed_by_class(target: Array, margin: Array) -> Array:
    """For each class, whether the row is of it and missed; then whether it is of it."""
    members = np.arange(max(margin.shape[-1], 2)) == target
    missed = members * _misclassified(target, margin)
    return np.concatenate([missed, np.broadcast_to(members, missed.shape)], axis=-1)


def _mean_over_classes(means: Array) -> Array:
    """As in scikit-learn, over the classes that the rows have."""
    missed, members = np.split(means, 2, axis=1)
    present = members[0] > 0
    return (missed[:, present] / members[:, present]).mean(axis=1)


def _brier_score(loss: Loss, target: Array, margin: Array) -> Array:
    probabilities = class_probabilities(loss, margin)
    n_classes = probabilities.shape[-1]
    errors = (probabilities - (np.arange(n_classes) == target)) ** 2
    return errors.sum(axis=-1, keepdims=True) / (2 if n_classes == 2 else 1)
