"""Several traits of one matrix, each with a model of its own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from dprox.data.opening import open_dataset, open_features
from dprox.data.roles import with_event
from dprox.data.source import Dataset
from dprox.display import DISPLAY, Line
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.fit.sharing import share_passes
from dprox.hints import Data
from dprox.models.base import LinearModel
from dprox.models.files.archive import TraitModels
from dprox.solvers.outcome import Record

Estimator = TypeVar("Estimator", bound=LinearModel)


@documented
def fit_traits(models: Mapping[Any, Estimator], X: Data) -> TraitModels[Estimator]:
    """Fit a model to each trait of one matrix. Data stored by columns is read once for all.

    Parameters
    ----------
    models : dict
        For each trait, an estimator, of which a copy is fitted. A trait is named as the `target`
        of `open_dataset` is, or by the pair of its time and its event.
    X : path, list or Dataset
        Data that is read in place, perhaps opened with its covariates and folds.

    Returns
    -------
    TraitModels
        A dict from each trait's column name to its fitted estimator. Its `save` writes one file.

    Examples
    --------
    $diabetes
    >>> import numpy as np
    >>> np.savetxt("traits.txt", np.c_[y / 7, np.log(y)], header="level log", comments="")
    >>> wanted = {"traits.txt:level": dprox.Lasso(0.1), "traits.txt:log": dprox.Lasso(0.001)}
    >>> list(dprox.fit_traits(wanted, X))
    ['level', 'log']
    """
    if not models:
        raise InputError("models names no trait.")
    features = open_features(X)
    targets = [with_event(*trait) if isinstance(trait, tuple) else trait for trait in models]
    datasets = [open_dataset(features, target=target) for target in targets]
    return fit_together([copy(model) for model in models.values()], datasets)


def fit_together(
    models: Sequence[Estimator], datasets: Sequence[Dataset]
) -> TraitModels[Estimator]:
    """The datasets have the same matrix, and each a target with a name."""
    names = [str((dataset.encoding or {}).get("target")) for dataset in datasets]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"Two of the traits are called {name!r}.")
    progress = _TraitsLine(len(names))
    with DISPLAY.showing(progress.line) if any(map(_shows, models)) else nullcontext():
        fits = zip(names, models, datasets, strict=True)
        share_passes([partial(_fit_one, *fit, progress) for fit in fits])
    return TraitModels(zip(names, models, strict=True))


class _TraitsLine:
    """One line for all the fits, since they take turns."""

    def __init__(self, count: int) -> None:
        self.count, self.done, self.details = count, 0, ""

    def note(self, name: str, record: Record) -> None:
        self.details = f", now {name}" + ("" if record.gap is None else f", gap {record.gap:.1e}")

    def line(self) -> Line:
        details = f"{self.done} of {self.count} done{self.details}"
        return Line("Fitting traits", details, self.done / self.count)


def _shows(model: LinearModel) -> bool:
    return model._shows_progress


def _fit_one(name: str, model: LinearModel, dataset: Dataset, progress: _TraitsLine) -> None:
    try:
        with _among_others(name, model, progress):
            model.fit(dataset)
    except InputError as error:
        raise InputError(f"Trait {name!r}: {error}") from error
    progress.done += 1


@contextmanager
def _among_others(name: str, model: LinearModel, progress: _TraitsLine) -> Iterator[None]:
    """For the time of its fit, the model has no bar, and a checkpoint folder of its own."""
    verbose, checkpoint = model.verbose, model.checkpoint
    if _shows(model):
        model.verbose = partial(progress.note, name)
    if checkpoint is not None:
        model.checkpoint = os.path.join(checkpoint, f"trait-{quote(name, safe='')}")
    try:
        yield
    finally:
        model.verbose, model.checkpoint = verbose, checkpoint
