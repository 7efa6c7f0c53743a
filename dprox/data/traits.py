"""Records which of the traits stored with a matrix is its target, so that a model can find it."""

from dataclasses import replace
from typing import Any

from dprox.data.source import Dataset

TRAIT, FAM = "trait", "fam"  # kinds of encoding: a named column, and a fam file's phenotype


def with_trait_name(
    dataset: Dataset, name: str, lookups: list[str] | None = None, **coding: Any
) -> Dataset:
    """`lookups` are the targets, in order of preference, that give this trait in other data.

    `coding` says how its values were read, so that those of other data are read alike.
    """
    lookups = [name] if lookups is None else lookups
    return with_record(dataset, kind=TRAIT, target=name, lookups=lookups, **coding)


def with_record(dataset: Dataset, **record: Any) -> Dataset:
    """A new record of the target. The name of an offset stays."""
    offset = (dataset.encoding or {}).get("offset")
    return replace(dataset, encoding=record | ({"offset": offset} if offset else {}) or None)


def without_trait_name(dataset: Dataset) -> Dataset:
    """For a dataset whose target the caller has replaced."""
    named = (dataset.encoding or {}).get("kind") in (TRAIT, FAM)
    return with_record(dataset) if named else dataset
