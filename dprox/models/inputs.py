"""Opening what a user passes to `fit`, `predict` and `score`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

from dprox.data.foreign import is_dask
from dprox.data.opening import open_dataset
from dprox.data.roles import Roles, with_event
from dprox.data.samples.roles import with_trait
from dprox.data.source import Dataset
from dprox.data.vectors import FAM, TRAIT, without_trait_name
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.models.warning import warn

NO_TARGET = "The model requires y to be passed, but the target y is None."


def open_labelled(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    classifies: bool,
    memory: int | str | None = None,
    *,
    cv: Any = None,
    groups: Any = None,
    read_apart: bool = False,
) -> Dataset:
    """The data with its target, which is `y` or else the one that a store holds.

    Fold labels that Dask computes are opened here too, so that they stay with their rows.
    """
    with adding_hint(" --", "In Python, these are keywords of dprox.open_dataset."):
        dataset = open_dataset(
            X,
            y,
            sample_weight=sample_weight,
            offset=offset,
            fold_labels=cv if is_dask(cv) and cv.ndim == 1 else None,
            folds=cv if isinstance(cv, str) else None,
            groups=groups,
            memory=budget(memory),
            read_apart=read_apart,
        )
    if "target" not in dataset.vectors:
        raise InputError(NO_TARGET)
    if y is not None and not isinstance(y, str):
        dataset = without_trait_name(dataset)
    if not isinstance(offset, str | None) and Roles.recorded(dataset.encoding).offset:
        dataset = replace(dataset, encoding={**(dataset.encoding or {}), "offset": None})
    if classifies:
        _require_one_label_per_row(y, dataset.vectors["target"].shape)
    return dataset


@contextmanager
def adding_hint(mark: str, hint: str | None) -> Iterator[None]:
    """Completes an error that holds `mark` with a remedy that only the caller knows."""
    try:
        yield
    except InputError as error:
        if hint and mark in str(error):
            error.args = (f"{str(error).removesuffix('.')}. {hint}",)
        raise


def open_as_coded(X: Any, target: Any, encoding: dict[str, Any] | None, **more: Any) -> Dataset:
    """A phenotype is read as the model's was: a few samples may not show what 0 stands for."""
    zero_is_missing = (encoding or {}).get("zero_is_missing")
    if target is None and isinstance(X, Dataset):
        return with_trait(X, None, None, zero_is_missing)
    return open_dataset(X, target=target, zero_is_missing=zero_is_missing, **more)


def open_with_trait(X: Any, encoding: dict[str, Any] | None, **more: Any) -> Dataset | None:
    """The data with the trait that a model was fitted to, or None if it records none.

    Data that is open already keeps any target that was chosen for it. `more` is for `open_dataset`.
    """
    chosen = isinstance(X, Dataset) and ("target" in X.vectors or not (X.samples or X.obs))
    if encoding is None or encoding.get("kind") not in (TRAIT, FAM) or chosen:
        return None
    if encoding["kind"] == FAM:
        return open_as_coded(X, None, encoding, **more)
    causes = []
    for target, event in product(encoding["lookups"], encoding.get("event", [None])):
        try:
            return open_as_coded(X, with_event(target, event), encoding, **more)
        except InputError as error:
            causes.append(str(error).rstrip("."))
    cause = "; ".join(dict.fromkeys(causes))
    cause = cause or "it came from a table without identifiers or a header"
    raise InputError(f"The model's target, {encoding['target']!r}, was not found: {cause}.")


def _require_one_label_per_row(y: Any, shape: tuple[int, ...]) -> None:
    if len(shape) > 1:
        raise InputError(f"y must hold one class label per row, but has shape {shape}.")
    if len(getattr(y, "shape", ())) > 1:
        message = "A column-vector y was passed when a 1d array was expected."
        warn("DataConversionWarning", message, stacklevel=4)
