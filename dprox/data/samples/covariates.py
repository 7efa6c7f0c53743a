"""Covariates: a few more columns, matched to the samples, that no penalty applies to."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.matrices.dense import ArraySource
from dprox.data.matrices.joins import COLUMNS, join
from dprox.data.samples.identifiers import row_of_each
from dprox.data.samples.indexed import id_names, index_ids
from dprox.data.samples.known import Samples, file_and_column
from dprox.data.samples.roles import look_up, obs_for, warn_of_gaps
from dprox.data.samples.tables import parse_trait
from dprox.data.source import CovariateColumns, Dataset
from dprox.data.text import find_name
from dprox.errors import InputError

_MOST_LEVELS = 1000  # each takes a dense column

Coding = list[tuple[str, list[str] | None]]  # each covariate's name and, if it is text, its levels


class NeededCovariates(NamedTuple):
    """Of the columns that `specs` name, only those that a model uses are read."""

    specs: list[str]
    names: list[str]


def read_covariates(dataset: Dataset, given: Any) -> tuple[dict[str, Array], Array]:
    """Each covariate as floats or text, and which samples have them all."""
    values, complete = {}, np.ones(dataset.matrix.shape[0], bool)
    for name, (own, present) in _columns(dataset, given):
        if name in values:
            raise InputError(f"The covariate {name!r} is given twice.")
        if not present.any():
            raise InputError(f"The covariate {name!r} has no value for any sample.")
        if own.dtype.kind == "f" and not np.isfinite(own[present]).all():
            raise InputError(f"The covariate {name!r} has a value that is infinite.")
        values[name], complete = own, complete & present
    warn_of_gaps(complete, "a missing covariate")
    return values, complete


def with_covariates(dataset: Dataset, values: dict[str, Array]) -> Dataset:
    """They become the last columns. Text has an indicator for each level but the first."""
    features, names = dataset.matrix, dataset.feature_names
    coding = [(name, _levels(name, own)) for name, own in values.items()]
    added = column_names(coding)
    if names is None:
        names = np.array([f"x{column}" for column in range(features.shape[1])], object)
    for name in set(added).intersection(names.tolist()):
        raise InputError(f"The covariate {name!r} has the name of a feature.")
    dataset = replace(dataset, covariates=CovariateColumns(values, coding, len(added), dataset))
    if not added:
        return dataset
    columns = encode(values, coding).astype(np.result_type(features.dtype, np.float32))
    return replace(
        dataset,
        matrix=join([features, ArraySource(columns, features.transposed)], COLUMNS),
        feature_names=np.concatenate([names, np.array(added, object)]),
        frame_labels=None,
    )


def without_covariates(dataset: Dataset) -> Dataset:
    if dataset.covariates is None:
        return dataset
    bare = dataset.covariates.features
    return replace(dataset, matrix=bare.matrix, feature_names=bare.feature_names, covariates=None)


def refuse_target_as_covariate(dataset: Dataset) -> None:
    """Values are compared, as one name may be a trait's baseline in one file and its outcome in
    another. A shift does not count, because an event of 1 or 2 becomes 0 or 1.
    """
    if dataset.covariates is None:
        return
    rows = slice(None) if dataset.labelled is None else dataset.labelled
    targets = np.asarray(dataset.vectors["target"][:])[rows]
    for name, values in dataset.covariates.values.items():
        if any(_is_copy(values[rows], target) for target in targets.reshape(len(targets), -1).T):
            raise InputError(
                f"The covariate {name!r} repeats the target, so nothing else could be learnt. "
                "Name the covariates without it, as in FILE:COLUMN,COLUMN."
            )


def _is_copy(covariate: Array, target: Array) -> bool:
    if (covariate == covariate[0]).all():
        return False
    if covariate.dtype.kind == "f" and target.dtype.kind in "biuf":
        return bool(np.ptp(covariate - target) == 0)
    return covariate.dtype.kind != "f" and np.array_equal(covariate, target.astype(str))


def column_names(coding: Coding) -> list[str]:
    return [
        column
        for name, levels in coding
        for column in ([name] if levels is None else [f"{name}={level}" for level in levels[1:]])
    ]


def encode(values: Mapping[str, Array], coding: Coding) -> Array:
    """Samples x columns. The coding may be that of a fit on other samples."""
    columns = []
    for name, levels in coding:
        if (found := find_name(name, list(values))) is None:
            raise InputError(f"The model's covariate {name!r} is not among {list(values)}.")
        own = values[found]
        if (levels is None) != (own.dtype.kind == "f"):
            was = "numbers" if levels is None else f"text, such as {levels[0]!r}"
            raise InputError(f"The covariate {name!r} has {own[0]}, but in the fit it had {was}.")
        if levels is not None and len(new := np.setdiff1d(own, levels)):
            raise InputError(
                f"The covariate {name!r} has {str(new[0])!r}, but in the fit it had only {levels}."
            )
        columns.append(own[:, None] if levels is None else own[:, None] == np.array(levels)[1:])
    return np.hstack(columns, dtype=np.float64)


def _levels(name: str, values: Array) -> list[str] | None:
    if values.dtype.kind == "f":
        return None
    levels: list[str] = np.unique(values).tolist()
    if len(levels) > _MOST_LEVELS:
        raise InputError(
            f"The covariate {name!r} is text with {len(levels):,} levels, such as {levels[0]!r}. "
            f"At most {_MOST_LEVELS:,} are encoded."
        )
    return levels


def _columns(dataset: Dataset, given: Any) -> Iterator[tuple[str, tuple[Array, Array]]]:
    samples = dataset.samples
    assert samples is not None
    given, needed = given if isinstance(given, NeededCovariates) else (given, None)
    specs = [given] if isinstance(given, str | os.PathLike) else given
    if not (
        isinstance(specs, list | tuple) and all(isinstance(s, str | os.PathLike) for s in specs)
    ):
        yield from _given_columns(samples, given)
        return
    for spec in specs:
        for wanted in _expanded(samples, os.fspath(spec)):
            if needed is None or find_name(file_and_column(wanted)[1], needed) is not None:
                yield _named_column(dataset, wanted)


def _named_column(dataset: Dataset, wanted: str) -> tuple[str, tuple[Array, Array]]:
    """`obs` has types of its own: batches called "0", "1" and "2" are levels."""
    if obs := obs_for(dataset, wanted):
        values, present = obs.column(wanted)
        return wanted, (values.astype(np.float64 if values.dtype.kind in "biuf" else str), present)
    fields = look_up(dataset, wanted)
    return fields.column, parse_trait(fields.text, fields.name, False)[:2]


def _expanded(samples: Samples, spec: str) -> Iterator[str]:
    """FILE stands for all its columns, and as in PLINK "PC1-PC10" for those from one to another."""
    path, columns = (spec, "") if os.path.isfile(spec) else file_and_column(spec)
    if path is None:
        yield from (column.strip() for column in columns.split(","))
        return
    names, wanted = samples.table(path).names, []
    for column in [column.strip() for column in columns.split(",")] if columns else names:
        ends = [find_name(end, names) for end in column.split("-")]
        chosen = [column]
        if find_name(column, names) is None and len(ends) == 2 and ends[0] and ends[1]:
            chosen = names[names.index(ends[0]) : names.index(ends[1]) + 1] or chosen
        wanted += chosen
    samples.table(path).load(wanted)
    yield from (f"{path}:{name}" for name in wanted)


def _given_columns(samples: Samples, given: Any) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """A frame or dict is matched by its column IID, or by an index of names; else by position."""
    keys = id_names(given)
    if hasattr(given, "columns") or isinstance(given, Mapping):
        names = [name for name in getattr(given, "columns", given) if name not in keys]
        columns = {str(name): given[name] for name in names}
    else:
        table = np.asarray(given)
        table = table.reshape(len(table), -1).T
        columns = {f"covariate{at + 1}": column for at, column in enumerate(table)}
    if keys and not samples.identified:
        raise InputError(f"X has no sample identifiers to match the covariates' {keys[-1]} to.")
    ids = np.column_stack([np.asarray(given[key]).astype(str) for key in keys]) if keys else None
    ids = index_ids(given, samples) if ids is None else ids
    count = len(samples.stored_ids)
    rows = np.arange(count) if ids is None else row_of_each(ids, samples.stored_ids, "covariates")
    rows = rows if samples.rows is None else rows[samples.rows]
    for name, column in columns.items():
        values = np.asarray(column)
        if ids is None and len(values) != count:
            raise InputError(
                f"The covariate {name!r} has {len(values)} values for {count} samples."
            )
        if str(getattr(column, "dtype", None)) == "category":  # levels, even if they are numbers
            text = np.where(column.notna(), np.asarray(column.astype(object), str), "")
            yield name, (text := np.append(text, "")[rows], text != "")
        elif values.dtype.kind in "biuf":
            values = np.append(values.astype(np.float64), np.nan)[rows]
            yield name, (values, ~np.isnan(values))
        else:
            text = np.append(values.astype(str), "")[rows]
            yield name, parse_trait(text, f"The covariate {name!r}", False)[:2]
