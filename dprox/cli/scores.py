"""Scores of predictions, summed a batch at a time."""

from collections import Counter
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.cli.margins import Margins
from dprox.errors import InputError
from dprox.models.outputs import Outputs, chosen_class, has_link


class Scores:
    """Weighted means over the rows that have a target."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs, self.rows, self.weight = outputs, 0, 0.0
        self.sums: Counter[str] = Counter()
        self.shift: Array | None = None

    def add(self, batch: Margins) -> None:
        if batch.y is None:
            return
        weights = np.ones(len(batch.y)) if batch.weights is None else batch.weights
        known = _is_known(batch.y) & (weights > 0)
        if not known.any():
            return
        y, margins, weights = batch.y[known], batch.values[known], weights[known]
        measure = self._errors if self.outputs.classes is None else self._hits
        self.sums.update({name: weights @ values for name, values in measure(y, margins).items()})
        self.rows += len(y)
        self.weight += float(weights.sum())

    def result(self) -> dict[str, float]:
        means: dict[str, Any] = {name: total / self.weight for name, total in self.sums.items()}
        if "shifted" in means:
            variance = means.pop("shifted_square") - means.pop("shifted") ** 2
            if np.all(variance > 0):
                means["r2"] = 1 - means["mse"] / variance
        return {name: float(np.mean(value)) for name, value in means.items()}

    def _errors(self, y: Array, margins: Array) -> dict[str, Array]:
        predicted = self.outputs.predictions(margins)
        if y.dtype.kind not in "biuf" or y.shape != predicted.shape:
            raise InputError("The data's target is not of the kind that the model predicts.")
        if self.shift is None:  # keeps the variance from cancelling
            self.shift = np.asarray(y[0], float)
        error, shifted = predicted - y, y - self.shift
        return {
            "mse": error**2,
            "mae": np.abs(error),
            "shifted": shifted,
            "shifted_square": shifted**2,
        }

    def _hits(self, y: Array, margins: Array) -> dict[str, Array]:
        classes = np.asarray(self.outputs.classes)
        if (y.dtype.kind in "biuf") != (classes.dtype.kind in "biuf"):
            raise InputError("The data's target is not of the kind that the model predicts.")
        truth = y[:, None] == classes
        hits = {"accuracy": truth[np.arange(len(y)), chosen_class(margins)]}
        if has_link(self.outputs.loss):
            probability = (self.outputs.probabilities(margins) * truth).sum(axis=1)
            hits["log_loss"] = -np.log(np.maximum(probability, np.finfo(float).eps))
        return hits


def _is_known(y: Array) -> Array:
    known = np.isfinite(y) if y.dtype.kind in "biuf" else y != ""
    return known if y.ndim == 1 else np.asarray(known.all(axis=1))
