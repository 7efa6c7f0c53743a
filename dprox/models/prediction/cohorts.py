"""How a model reads the variants and covariates of a second cohort."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.matching import Matches, Site, match_variants, sites_of
from dprox.data.genotypes.scoring import has_genotypes, with_training_means
from dprox.data.samples.covariates import Coding, column_names, encode, without_covariates
from dprox.data.source import Dataset
from dprox.errors import InputError
from dprox.messages import listing

logger = logging.getLogger(__name__)

_NAMED = 5  # variants in a message


class Aligned(NamedTuple):
    """Data as a model reads it, with a row of coefficients for each of its columns."""

    dataset: Dataset
    coef: Array
    intercept: Array
    counts: Mapping[str, int] = {}  # of the selected variants, by how they were found


def covariates_as_offset(dataset: Dataset, coding: Coding, coef: Array) -> tuple[Dataset, Array]:
    """The features alone, and their coefficients. The covariates' levels are those of the fit."""
    count, covariates = len(coef) - len(column_names(coding)), dataset.covariates
    dataset = without_covariates(dataset)
    if count == len(coef):
        return dataset, coef
    if covariates is None:
        if not has_genotypes(dataset.matrix) and dataset.matrix.shape[1] == len(coef):
            return dataset, coef  # They are among its columns.
        names = ",".join(name for name, _ in coding)
        raise InputError(
            f"The model has covariates. Name them with --covariates FILE:{names}, "
            "or in Python with covariates= of dprox.open_dataset."
        )
    offset = encode(covariates.values, coding) @ coef[count:]
    if "offset" in dataset.vectors:
        offset += np.asarray(dataset.vectors["offset"][:]).reshape(len(offset), -1)
    offset = offset[:, 0] if offset.shape[1] == 1 else offset
    return dataset.with_vectors({"offset": offset}), coef[:count]


def on_variants(given: Aligned, names: Array, means: Array, sites: Array, missing: Any) -> Aligned:
    """The cohort's columns for the selected variants. `given` has the model's own coefficients."""
    dataset, used = given.dataset, np.flatnonzero(given.coef.any(axis=1))
    assert dataset.variants is not None and dataset.feature_names is not None
    coef, means = given.coef[used], means[used].astype(np.float64)
    wanted = [Site(*site.split("\t")) for site in sites[used].tolist()]
    same = np.array_equal(names, dataset.feature_names)
    if same and wanted == sites_of(dataset.variants, used):  # even if some occur twice
        matches = Matches(used, np.zeros(len(used), bool), np.zeros(len(used), bool), {})
    else:
        matches = match_variants(wanted, dataset.variants)
    absent, swapped = matches.columns < 0, matches.swapped
    if absent.any() and (missing != "mean" or absent.all()):
        raise _absence(names[used], wanted, matches)
    if absent.any():
        logger.warning(
            "%s of the selected variants are absent, and count as their means.", absent.sum()
        )
    # A count of the other allele is the ploidy less the count of this one.
    ploidy = dataset.ploidy or 2
    intercept = given.intercept + means[absent] @ coef[absent] + ploidy * coef[swapped].sum(axis=0)
    coef[swapped], means[swapped] = -coef[swapped], ploidy - means[swapped]
    columns, first, places = np.unique(matches.columns[~absent], True, True)
    merged = np.zeros((len(columns), coef.shape[1]))
    np.add.at(merged, places, coef[~absent])
    counts = {
        "variants_matched": len(places),
        "variants_by_position": int(matches.by_position.sum()),
        "variants_swapped": int(swapped.sum()),
        "variants_absent": int(absent.sum()),
    }
    return Aligned(*on_columns(dataset, columns, merged, means[~absent][first]), intercept, counts)


def on_columns(
    dataset: Dataset, columns: Array, coef: Array, means: Array
) -> tuple[Dataset, Array]:
    """Genotypes cut down to these columns, which have these coefficients and training means."""
    if not len(columns):  # any one variant gives the rows, and its calls do not matter
        columns, coef, means = np.arange(1), np.zeros((1, coef.shape[1])), np.zeros(1)
    return with_training_means(dataset, columns, means), coef


def _absence(names: Array, wanted: list[Site], matches: Matches) -> InputError:
    def described(at: int) -> str:
        if at not in matches.conflicts:
            return str(names[at])
        alleles = f"{wanted[at].counted}/{wanted[at].other}"
        return f"{names[at]} (its alleles are {matches.conflicts[at]}, not {alleles})"

    absent = np.flatnonzero(matches.columns < 0).tolist()
    listed = listing(absent, _NAMED, described)
    remedy = "--missing mean, or in Python missing='mean', gives each its training mean"
    if len(absent) == len(wanted):
        remedy = "Check that the identifiers, or the genome build, are those of the fit"
    return InputError(
        f"The data lacks {len(absent):,} of the model's {len(wanted):,} selected variants: "
        f"{listed}. {remedy}."
    )
