"""Subsets and joins of datasets: of the matrix, and of all that goes with its rows and columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.annotations import Column, Obs
from dprox.data.genotypes.variants import Variants
from dprox.data.matrices.joins import COLUMNS, ROWS, join
from dprox.data.matrices.subsets import subset
from dprox.data.samples.identifiers import keys_of
from dprox.data.source import Dataset
from dprox.errors import InputError

_ROW_FIELDS = ("labelled", "given_weight", "fold_labels", "folds", "groups")


def with_rows(dataset: Dataset, rows: Array) -> Dataset:
    if np.array_equal(rows, np.arange(dataset.matrix.shape[0])):
        return dataset

    def picked(vector: Any) -> Any:
        return None if vector is None else np.asarray(vector[:])[rows]

    return replace(
        dataset,
        matrix=subset(dataset.matrix, rows=rows),
        vectors={role: picked(vector) for role, vector in dataset.vectors.items()},
        samples=dataset.samples and dataset.samples.subset(rows),
        obs=dataset.obs and dataset.obs.subset(rows),
        origin=None,
        **{name: picked(getattr(dataset, name)) for name in _ROW_FIELDS},
    )


def with_columns(dataset: Dataset, columns: Array) -> Dataset:
    if np.array_equal(columns, np.arange(dataset.matrix.shape[1])):
        return dataset
    names = dataset.feature_names
    return replace(
        with_other_columns(dataset),
        matrix=subset(dataset.matrix, columns=columns),
        feature_names=None if names is None else names[columns],
        variants=dataset.variants and dataset.variants.subset(columns),
    )


def with_other_columns(dataset: Dataset) -> Dataset:
    """A table's encoding no longer describes the columns, so a model will go by their names."""
    encoding = dataset.encoding
    if encoding is not None and (encoding.get("kind") == "table" or "first_index" in encoding):
        roles = "target", "event", "offset"
        encoding = {name: encoding[name] for name in roles if encoding.get(name)}
    return replace(dataset, encoding=encoding, origin=None, frame_labels=None)


def side_by_side(first: Dataset, others: dict[str, Dataset], name: str, exact: bool) -> Dataset:
    """The rows are those of the first, which is called `name`. If `exact`, no other has more."""
    if not others:
        return first
    _require_raw({name: first} | others)
    parts = [first, *(_in_order_of(first, name, *other, exact) for other in others.items())]
    names, variants = [part.feature_names for part in parts], [part.variants for part in parts]
    joined = replace(
        with_other_columns(first),
        matrix=join([part.matrix for part in parts], COLUMNS),
        variants=None,
        ploidy=first.ploidy if len({part.ploidy for part in parts}) == 1 else None,
    )
    if all(variants):
        all_variants = Variants.concatenate([each for each in variants if each])
        return replace(joined, variants=all_variants, feature_names=all_variants.names())
    known = [each for each in names if each is not None]
    return replace(
        joined, feature_names=np.concatenate(known) if len(known) == len(parts) else None
    )


def one_below_another(parts: dict[str, Dataset]) -> Dataset:
    """Columns that have names are matched by them."""
    (name, first), *_ = parts.items()
    _require_raw(parts)
    if first.ploidy is not None:
        raise InputError("Genotypes are joined by columns. PLINK merges sets of other people.")
    events = {part.has_event: name for name, part in parts.items() if "target" in part.vectors}
    if len(events) > 1:
        raise InputError(f"{events[False]} has no event, unlike the data that it is joined to.")
    aligned = [_with_columns_of(first, name, *part) for part in parts.items()]

    def stacked(role: str, vectors: list[Any]) -> Any:
        if all(vector is None for vector in vectors):
            return None
        if role in ("weight", "labelled"):
            ones = (np.ones(part.matrix.shape[0], bool) for part in aligned)
            vectors = [
                all_ if own is None else own for own, all_ in zip(vectors, ones, strict=True)
            ]
        for lacking in (part for part, own in zip(parts, vectors, strict=True) if own is None):
            raise InputError(f"{lacking} has no {role}, unlike the data that it is joined to.")
        return np.concatenate([np.asarray(vector[:]) for vector in vectors])

    roles = dict.fromkeys(role for part in aligned for role in part.vectors)
    return replace(
        first,
        matrix=join([part.matrix for part in aligned], ROWS),
        vectors={role: stacked(role, [p.vectors.get(role) for p in aligned]) for role in roles},
        obs=_stacked_obs([part.obs for part in aligned]),
        samples=None,
        origin=None,
        **{field: stacked(field, [getattr(p, field) for p in aligned]) for field in _ROW_FIELDS},
    )


def _require_raw(parts: dict[str, Dataset]) -> None:
    """A model remembers one normalisation for all its rows and columns."""
    for name in (name for name, part in parts.items() if part.normalized_over is not None):
        raise InputError(f"{name} is log-normalised. Join the counts, with log_normalize=True.")


def _stacked_obs(parts: Sequence[Obs | None]) -> Obs | None:
    tables = [obs for obs in parts if obs is not None]
    if len(tables) < len(parts):
        return None

    def read(name: str | None) -> Column:
        columns = [obs.column(name) for obs in tables]
        return Column(*map(np.concatenate, zip(*columns, strict=True)))

    shared = [name for name in tables[0].names if all(name in obs.names for obs in tables)]
    return Obs(" with ".join(obs.owner for obs in tables[:2]), shared, read)


def _with_columns_of(first: Dataset, first_name: str, name: str, part: Dataset) -> Dataset:
    wanted, found = first.feature_names, part.feature_names
    if wanted is None or found is None or np.array_equal(wanted, found):
        return part
    places = _places(wanted.tolist(), found.tolist(), (first_name, name), "column", True)
    return with_columns(part, places)


def _in_order_of(first: Dataset, first_name: str, name: str, part: Dataset, exact: bool) -> Dataset:
    mine, other = first.samples, part.samples
    assert mine is not None and other is not None
    if not (mine.identified and other.identified):
        counts = len(mine.stored_ids), part.matrix.shape[0]
        if counts[0] != counts[1]:
            raise InputError(f"{first_name} has {counts[0]} rows, but {name} has {counts[1]}.")
    elif not np.array_equal(mine.stored_ids, other.ids):
        shared = min(mine.ids.shape[1], other.ids.shape[1])
        wanted, found = (keys_of(each.ids[:, -shared:]) for each in (mine, other))
        return with_rows(part, _places(wanted, found, (first_name, name), "sample", exact))
    return part if mine.rows is None else with_rows(part, mine.rows)


def _places(
    wanted: list[str], found: list[str], names: tuple[str, str], noun: str, exact: bool
) -> Array:
    """Where in the second source each name of the first is."""
    place = {key: at for at, key in enumerate(found)}
    if len(place) < len(found) or len(set(wanted)) < len(wanted):
        raise InputError(f"{' and '.join(names)} cannot be matched: a {noun}'s name is repeated.")
    remedy = " --keep can name the samples that all the files have." * (noun == "sample")
    for keys, known, (has, lacks) in [(wanted, place, names), (found, set(wanted), names[::-1])]:
        if absent := [key for key in keys if key not in known]:
            raise InputError(
                f"{lacks} lacks {len(absent):,} of the {noun}s of {has}, "
                f"such as {absent[0]!r}.{remedy}"
            )
        if not exact:
            break
    return np.array([place[key] for key in wanted])
