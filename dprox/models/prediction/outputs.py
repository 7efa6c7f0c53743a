"""From margins (rows x width) to what the prediction methods return. Runs on workers too."""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss


@dataclass(frozen=True, eq=False)
class Outputs:
    loss: Loss
    classes: Array | None
    flat: bool  # the target was a vector, not a matrix of tasks

    def predictions(self, margin: Array) -> Array:
        if self.classes is not None:
            return self.classes[chosen_class(margin)]
        return self.loss.mean(margin[:, 0] if self.flat else margin)

    def probabilities(self, margin: Array) -> Array:
        return class_probabilities(self.loss, margin)

    def log_probabilities(self, margin: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities(margin))

    def decisions(self, margin: Array) -> Array:
        """One score per class or, for two classes, the second one's lead."""
        if margin.shape[1] == 2:
            return margin[:, 1] - margin[:, 0]
        return margin[:, 0] if margin.shape[1] == 1 else margin


def has_link(loss: Loss) -> bool:
    """Whether the loss turns margins into something else, such as probabilities."""
    return type(loss).mean is not Loss.mean


def chosen_class(margin: Array) -> Array:
    """The number of the predicted class; the last axis holds the classes, or a single margin."""
    return (margin[..., 0] > 0).astype(np.intp) if margin.shape[-1] == 1 else margin.argmax(axis=-1)


def class_probabilities(loss: Loss, margin: Array) -> Array:
    mean = loss.mean(margin)
    return mean if margin.shape[-1] > 1 else np.concatenate([1 - mean, mean], axis=-1)
