"""A second set of cells, read as the model read its first."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.normalizing import LogNormalized, log_normalized
from dprox.data.source import Dataset
from dprox.errors import InputError
from dprox.models.prediction.columns import check_column_count

logger = logging.getLogger(__name__)

_ABSENT_SHARE = 0.05  # of all counts; it moves a typical cell's logarithms by at most as much


def normalized_as_fitted(
    dataset: Dataset, genes: Array, shares: Array, missing: str | None
) -> Dataset:
    """`genes` made up a cell's total in the fit, and had these `shares` of the counts.

    Other genes stay out of the totals, so they change no prediction. Absent ones count as their
    shares.
    """
    if dataset.normalized_over is not None:
        if Counter(dataset.normalized_over.tolist()) == Counter(genes.tolist()):
            return dataset
        if not isinstance(dataset.matrix, LogNormalized):
            raise InputError(
                "X is normalised over other genes than the model's. Open it without "
                "log_normalize and extract: the model normalises the counts itself."
            )
        dataset = replace(dataset, matrix=dataset.matrix.counts, normalized_over=None)
    if dataset.feature_names is None or genes.dtype.kind in "iu":
        check_column_count(dataset.matrix.shape[1], len(genes), "the model")
        return log_normalized(dataset)
    fitted, found = set(genes.tolist()), set(dataset.feature_names.tolist())
    absent = np.array([name not in found for name in genes.tolist()])
    present = float(shares[~absent].sum() / shares.sum()) if shares[absent].any() else 1.0
    if absent.any():
        largest = str(genes[absent][shares[absent].argmax()])
        lack = (
            f"The data lacks {absent.sum():,} of the fit's {len(genes):,} genes, such as "
            f"{largest!r}. They had {1 - present:.1%} of the counts"
        )
        if not present:
            raise InputError(f"{lack}. Check that the genes are named as in the fit.")
        if 1 - present > _ABSENT_SHARE and missing != "mean":
            raise InputError(
                f"{lack}, which each cell is divided by. Fit on a file of the shared genes; or "
                "--missing mean, in Python missing='mean', gives them that share in every cell."
            )
        logger.warning("%s, and are given that share of each cell's total.", lack)
    counted = np.array([name in fitted for name in dataset.feature_names.tolist()]) / present
    return log_normalized(dataset, None if (counted == 1).all() else counted)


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
