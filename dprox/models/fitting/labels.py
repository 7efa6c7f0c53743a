"""From the distinct targets to the classes of a model, their weights and its loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.fit.request import Labels
from dprox.losses import Logistic, Multinomial
from dprox.losses.base import Loss
from dprox.parameters import require_number


def weigh_classes(classes: Array, totals: Array, class_weight: Any) -> Labels:
    """The classes that carry weight; rows of the others count as dropped."""
    _refuse_measurements(classes)
    classes, totals = classes[totals > 0], totals[totals > 0]
    weights = _class_weights(classes.tolist(), totals, class_weight)
    labels = Labels(classes[weights > 0], weights[weights > 0])
    if len(labels.classes) == 0:
        raise InputError("Every row has a weight of zero.")
    if len(labels.classes) == 1:
        only = labels.classes.tolist()[0]
        raise InputError(f"y has only one class with any weight, {only!r}; a classifier needs two.")
    return labels


def takes_many_classes(loss: Loss) -> bool:
    return loss.coupled or type(loss) is Logistic


def loss_for(loss: Loss, labels: Labels) -> Loss:
    """The loss as given, except that logistic becomes multinomial beyond two classes."""
    if loss.coupled or len(labels.classes) == 2:
        return loss
    if takes_many_classes(loss):
        return Multinomial()
    raise InputError(
        f"The {type(loss).__name__} loss takes two classes, but y has {len(labels.classes)}. "
        "Use loss='logistic', or scikit-learn's OneVsRestClassifier."
    )


def _refuse_measurements(classes: Array) -> None:
    if classes.dtype.kind == "f" and (fractions := classes[classes != np.round(classes)]).size:
        raise InputError(
            f"y is continuous (it holds {fractions[0]}), but a classifier needs class labels."
        )


def _class_weights(classes: list[Any], totals: Array, class_weight: Any) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        return _listed_weights(classes, class_weight)
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    raise InputError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")


def _listed_weights(classes: list[Any], listed: Mapping[Any, Any]) -> Array:
    # A fold may lack a listed class. But if a class is also unlisted, the label is likely misspelt.
    unknown = [label for label in listed if label not in classes]
    if unknown and not all(label in listed for label in classes):
        raise InputError(f"class_weight names {unknown[0]!r}, which is not a class of y.")
    for label, weight in listed.items():
        require_number(f"class_weight[{label!r}]", weight, closed=True)
    return np.array([listed.get(label, 1) for label in classes], dtype=np.float64)
