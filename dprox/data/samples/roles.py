"""Targets, weights, offsets, folds and groups that are looked up by name for each sample."""

import logging
import warnings
from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.annotations import Obs
from dprox.data.roles import TEST_LABELS, only_trains
from dprox.data.samples.known import Fields, Samples, file_and_column
from dprox.data.samples.tables import Trait, has_value, parse_trait
from dprox.data.source import Dataset
from dprox.data.vectors import FAM, LABELS, with_record, with_target, with_trait_name
from dprox.errors import InputError

logger = logging.getLogger(__name__)

_FOLDS = 5  # as in cross-validation by default


def samples_of(dataset: Dataset) -> Samples:
    """Cells go by their names. Data that names no rows takes a table in the order of its own."""
    if dataset.samples is not None:
        return dataset.samples
    if dataset.obs is not None:
        return Samples(dataset.obs.ids()[:, None])
    return Samples.unidentified(dataset.matrix.shape[0])


def with_samples(dataset: Dataset) -> Dataset:
    return replace(dataset, samples=samples_of(dataset))


def obs_for(dataset: Dataset, wanted: str) -> Obs | None:
    """AnnData's annotations, if the column is to be found there and not in a file."""
    return dataset.obs if dataset.obs and file_and_column(wanted)[0] is None else None


def look_up(dataset: Dataset, wanted: str) -> Fields:
    """A column of a file, of `obs`, or of the genotypes' own tables."""
    if obs := obs_for(dataset, wanted):
        values, present = obs.column(wanted)
        text = np.where(present, values.astype(str), "")
        return Fields(text, wanted, f"column {wanted!r} of obs", [wanted])
    return samples_of(dataset).fields(wanted)


def with_trait(
    dataset: Dataset,
    target: str | None,
    event: str | None = None,
    zero_is_missing: bool | None = None,
) -> Dataset:
    """The same matrix, weights and folds with this target, which reads none of the matrix.

    None asks for the phenotype of a fam or psam file, if it has one. Samples without a value get
    weight zero. `zero_is_missing` is the coding of a model's phenotype; see `parse_trait`.
    """
    if target is None:
        return _with_own_phenotype(dataset, zero_is_missing)
    if event is None and (obs := obs_for(dataset, target)):
        column = obs.column(target)
        return with_trait_name(with_target(dataset, *column, f"column {target!r} of obs"), target)
    fields = look_up(dataset, target)
    if event is not None:
        return _with_survival(dataset, fields, look_up(dataset, event))
    trait = parse_trait(fields.text, fields.name, zero_is_missing if dataset.ploidy else False)
    labelled = with_target(dataset, trait.values, trait.present, fields.name)
    return with_trait_name(labelled, fields.column, fields.lookups, **_coding(trait))


def role_vector(dataset: Dataset, role: str, wanted: str) -> tuple[Array, Array]:
    """The values of a role other than the target, and which samples they let into the fit."""
    if obs := obs_for(dataset, wanted):
        values, column = obs.vectors({role: wanted})[role], wanted
        present = np.ones(len(values), bool)
    else:
        text, column, name, _ = look_up(dataset, wanted)
        if role in LABELS:
            values, present = text, has_value(text) & (text != "-9")
        else:
            values, present = _numbers(text, name)
        warn_of_gaps(present, f"no value in {name}")
    if role != "folds" or values.dtype.kind not in "Ub":
        return values, present
    labels, codes = np.unique(np.strings.lower(values.astype(str)), return_inverse=True)
    labels = np.array(["train" if only_trains(label, column) else label for label in labels])
    tests = np.isin(labels, TEST_LABELS)[codes] & present
    values, present = labels[codes], present & ~tests
    if not present.any():
        raise InputError(f"All the samples are labelled test in {column!r}, so none can be fitted.")
    if tests.any() and (values[present] == "train").all():
        logger.info("No sample is labelled val, so those labelled train make %s folds", _FOLDS)
        values = np.zeros(len(values), int)
        values[present] = np.random.default_rng(0).permutation(present.sum()) % _FOLDS
    return values, present


def warn_of_gaps(present: Array, lack: str) -> None:
    if not present.any():
        raise InputError(f"All the samples have {lack}.")
    if absent := len(present) - np.count_nonzero(present):
        warnings.warn(
            f"{absent} of {len(present)} samples have {lack}: they are left out", stacklevel=2
        )


def _numbers(text: Array, name: str) -> tuple[Array, Array]:
    values, present, _ = parse_trait(text, name, False)
    if values.dtype.kind != "f":
        raise InputError(f"{name} has {str(values[present][0])!r}, which is not a number")
    return values, present


def _with_own_phenotype(dataset: Dataset, zero_is_missing: bool | None) -> Dataset:
    samples = dataset.samples
    if samples is None or samples.phenotype is None:
        return dataset
    name = f"the phenotype column of {samples.path}"
    trait = parse_trait(samples.fields(samples.phenotype).text, name, zero_is_missing)
    if not trait.present.any():
        return dataset
    labelled = with_target(dataset, trait.values, trait.present, name)
    return with_record(labelled, kind=FAM, **_coding(trait))


def _with_survival(dataset: Dataset, time: Fields, event: Fields) -> Dataset:
    times, timed = _numbers(time.text, time.name)
    words = np.strings.lower(event.text)
    text = np.where(words == "true", "1", np.where(words == "false", "0", event.text))
    events, known = _numbers(text, event.name)
    levels = set(events[known].tolist())
    if not (levels <= {0, 1} or levels <= {1, 2}):
        raise InputError(
            f"{event.name} holds {sorted(levels)[:5]}, but events are 1 among 0s, or 2 among 1s"
        )
    values = np.column_stack([times, events == max(levels | {1})])
    labelled = with_target(dataset, values, timed & known, f"{time.name} or {event.name}")
    return with_trait_name(labelled, time.column, time.lookups, event=event.lookups)


def _coding(trait: Trait) -> dict[str, bool]:
    levels = set(np.unique(trait.values[trait.present]).tolist())
    return {"zero_is_missing": trait.zero_is_missing, "case_control": levels in ({0, 1}, {1, 2})}
