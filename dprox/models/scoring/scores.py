"""Scores of predictions, summed a batch at a time."""

from collections import Counter
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.models.prediction.margins import MarginBatch
from dprox.models.prediction.outputs import Outputs, chosen_class, has_link
from dprox.models.scoring.concordance import Concordance
from dprox.models.scoring.ranking import Ranking
from dprox.models.scoring.tallies import TargetMoments

# The rows are seen once. Even in the worst order, bins this narrow keep the error under 1e-4.
_BINS = 2**18


class Scores:
    """Weighted means over the rows that have a target and a weight."""

    def __init__(self, outputs: Outputs, ranks: bool = True) -> None:
        """`ranks` asks for ROC AUC and average precision, which sort the rows of two classes."""
        self.outputs, self.ranks, self.rows, self.weight = outputs, ranks, 0, 0.0
        self.sums: Counter[str] = Counter()
        self.moments, self.ranking = TargetMoments(), Ranking(_BINS)
        self.concordance = Concordance()

    def add(self, batch: MarginBatch) -> None:
        if batch.y is None:
            return
        weights = np.ones(len(batch.y)) if batch.weights is None else batch.weights
        known = _is_known(batch.y, self.outputs.classes) & (weights > 0)
        if not known.any():
            return
        y, margins, weights = batch.y[known], batch.values[known], weights[known]
        measure = self._of_numbers if self.outputs.classes is None else self._of_classes
        self.sums.update(
            {name: weights @ values for name, values in measure(y, margins, weights).items()}
        )
        self.rows += len(y)
        self.weight += float(weights.sum())

    def result(self) -> dict[str, float]:
        means: dict[str, Any] = {name: total / self.weight for name, total in self.sums.items()}
        if "mse" in means:
            means["r2"] = 1 - self.moments.unexplained(means["mse"])
        if self.ranking.has_both_classes():
            means["roc_auc"] = self.ranking.roc_auc()
            means["average_precision"] = self.ranking.average_precision()
        if self.concordance.pieces:
            means["concordance"] = self.concordance.scores()
        return {name: float(np.mean(value)) for name, value in means.items()}

    def _of_numbers(self, y: Array, margins: Array, weights: Array) -> dict[str, Array]:
        if not (self.outputs.loss.rowwise or _is_text(y)):
            self.concordance.add(y, margins.T[None], weights)
            return {}
        predicted = self.outputs.predictions(margins)
        if _is_text(y) or y.shape != predicted.shape:
            raise InputError("The data's target is not of the kind that the model predicts.")
        y = y.astype(np.float64)
        self.moments = self.moments.joined(TargetMoments.of(y, weights))
        return {"mse": (predicted - y) ** 2, "mae": np.abs(predicted - y)}

    def _of_classes(self, y: Array, margins: Array, weights: Array) -> dict[str, Array]:
        classes = np.asarray(self.outputs.classes)
        if _is_text(y) or _is_text(classes):  # A file's booleans are text, and a frame's are not.
            y, classes = (v.astype(str) if v.dtype == bool else v for v in (y, classes))
        if _is_text(y) != _is_text(classes):
            raise InputError("The data's target is not of the kind that the model predicts.")
        truth = y[:, None] == classes
        if self.ranks and len(classes) == 2 and (known := truth.any(axis=1)).any():
            negative, positive = truth[known].T * weights[known]
            self.ranking.add(self.outputs.decisions(margins)[None, known], positive, negative)
        terms = {"accuracy": truth[np.arange(len(y)), chosen_class(margins)]}
        if has_link(self.outputs.loss):
            probability = (self.outputs.probabilities(margins) * truth).sum(axis=1)
            terms["log_loss"] = -np.log(np.maximum(probability, np.finfo(float).eps))
        return terms


def _is_text(y: Array) -> bool:
    return isinstance(y.flat[0], str | bytes)


def _is_known(y: Array, classes: Array | None) -> Array:
    """Empty text is a gap, unless it is one of the classes."""
    known = np.isfinite(y) if y.dtype.kind in "biuf" else y != ""
    known |= classes is not None and "" in classes.tolist()
    return known if y.ndim == 1 else np.asarray(known.all(axis=1))
