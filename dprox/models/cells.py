"""A second set of cells, read as the model read its first."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.normalizing import LogNormalized, log_normalized
from dprox.data.source import Dataset
from dprox.errors import InputError

logger = logging.getLogger(__name__)


def normalized_as_fitted(dataset: Dataset, genes: Array | None) -> Dataset:
    """`genes` are those whose counts made up a cell's total in the fit, if it normalised them.

    Other genes stay out of the totals, so they change no prediction.
    """
    if genes is None:
        return dataset
    if isinstance(dataset.matrix, LogNormalized):
        dataset = replace(dataset, matrix=dataset.matrix.counts, normalized_over=None)
    if dataset.feature_names is None or genes.dtype.kind in "iu":
        return log_normalized(dataset)
    fitted, found = set(genes.tolist()), dataset.feature_names.tolist()
    if absent := len(fitted.difference(found)):
        message = "The data lacks %s of the fit's %s genes, so the cells' totals leave them out."
        logger.warning(message, f"{absent:,}", f"{len(fitted):,}")
    counted = np.array([name in fitted for name in found])
    return log_normalized(dataset, None if counted.all() else counted)


def on_genes_of(dataset: Dataset, coef: Array, names: Array) -> Array:
    """`coef` with a row for each of the dataset's genes. It needs only the selected ones."""
    assert dataset.feature_names is not None
    if np.array_equal(names, dataset.feature_names):
        return coef
    found, used = dataset.feature_names.tolist(), np.flatnonzero(coef.any(axis=1))
    places, wanted = {name: at for at, name in enumerate(found)}, names[used].tolist()
    if absent := [name for name in wanted if name not in places]:
        some = ", ".join(map(repr, absent[:5])) + ", ..." * (len(absent) > 5)
        raise InputError(f"The data lacks {len(absent):,} of the model's selected genes: {some}.")
    repeats = Counter(found) | Counter(names.tolist())
    for name in (name for name in wanted if repeats[name] > 1):
        raise InputError(f"Genes cannot be matched by name: several are called {name!r}.")
    aligned = np.zeros((len(found), coef.shape[1]))
    aligned[[places[name] for name in wanted]] = coef[used]
    return aligned
