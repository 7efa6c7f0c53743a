"""Validation errors that are averages over rows. Runs on workers too."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.losses import Logistic, Multinomial
from dprox.losses.base import Loss
from dprox.models.outputs import chosen_class, class_probabilities, has_link

if TYPE_CHECKING:
    from dprox.fit.request import Fit
    from dprox.models.folds import Batch
    from dprox.models.runs import Run


class Metric(NamedTuple):
    """`scale` times the mean of `function(target, margin)`, or of the fitted loss without one."""

    name: str
    function: Callable[[Array, Array], Array] | None = None
    scale: float = 1.0

    @property
    def loss_scale(self) -> float | None:
        """The error over the mean loss, if it is a multiple of that."""
        return self.scale if self.function is None else None

    def errors(self, run: "Run", fit: "Fit", batch: "Batch") -> Array:
        """The fit's validation errors, as alphas x splits."""
        sums = fit.part_losses
        if self.function is not None:
            sums = run.score(fit, self.function, batch.folds)
        totals = np.where(batch.validation[:, None, :] > 0, sums[1:], 0).sum(axis=2)
        return self.scale * totals.T / (batch.validation @ fit.part_weights)


def choose_metric(scoring: Any, loss: Loss, n_tasks: int) -> Metric:
    """The error behind one of scikit-learn's scoring names; for None, the loss."""
    offered = _for_classes(loss) if loss.classifies else _for_numbers(loss, n_tasks)
    offered.setdefault(None, Metric(f"{type(loss).__name__} loss"))
    if not isinstance(scoring, str | None) or scoring not in offered:
        raise InputError(
            f"scoring must be one of {', '.join(map(repr, offered))} for this loss, "
            f"not {scoring!r}. For other scores use scikit-learn's GridSearchCV."
        )
    return offered[scoring]


def _for_numbers(loss: Loss, n_tasks: int) -> dict[str | None, Metric]:
    squared = Metric("mean squared error", partial(_squared_error, loss), 1 / n_tasks)
    absolute = Metric("mean absolute error", partial(_absolute_error, loss), 1 / n_tasks)
    offered: dict[str | None, Metric] = {}
    if loss.quadratic:
        offered[None] = squared = Metric(squared.name, scale=2 / n_tasks)
    return offered | {"neg_mean_squared_error": squared, "neg_mean_absolute_error": absolute}


def _for_classes(loss: Loss) -> dict[str | None, Metric]:
    offered: dict[str | None, Metric] = {"accuracy": Metric("error rate", _misclassified)}
    if has_link(loss):
        offered["neg_brier_score"] = Metric("Brier score", partial(_brier_score, loss))
    if isinstance(loss, Logistic | Multinomial):
        offered[None] = offered["neg_log_loss"] = Metric("log loss")
    return offered


def _squared_error(loss: Loss, target: Array, margin: Array) -> Array:
    return (loss.mean(margin) - target) ** 2


def _absolute_error(loss: Loss, target: Array, margin: Array) -> Array:
    return np.abs(loss.mean(margin) - target)


def _misclassified(target: Array, margin: Array) -> Array:
    return (chosen_class(margin)[..., None] != target).astype(np.float64)


def _brier_score(loss: Loss, target: Array, margin: Array) -> Array:
    probabilities = class_probabilities(loss, margin)
    n_classes = probabilities.shape[-1]
    errors = (probabilities - (np.arange(n_classes) == target)) ** 2
    return errors.sum(axis=-1, keepdims=True) / (2 if n_classes == 2 else 1)
