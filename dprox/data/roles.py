"""The columns of a table that are no features."""

from typing import Any

_TRAINING_LABELS = ("train", "training", "false", "-1", "-1.0")


def only_trains(label: Any) -> bool:
    """Whether rows with this label in a column of folds are never validated on."""
    return str(label).casefold() in _TRAINING_LABELS
