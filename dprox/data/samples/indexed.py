"""Frames and Series that say which sample each of their rows is."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import library
from dprox.data.samples.identifiers import ID_NAMES, row_of_each
from dprox.data.samples.known import Samples
from dprox.data.samples.roles import samples_of
from dprox.data.source import Dataset
from dprox.data.vectors import PARAMETERS
from dprox.errors import InputError


def id_names(given: Any) -> list[str]:
    """The columns FID and IID of a frame or dict, if it has them."""
    names = list(given) if isinstance(given, Mapping) else list(getattr(given, "columns", ()))
    return [name for kind in (["fid"], ID_NAMES) for name in names if str(name).lower() in kind]


def index_ids(given: Any, samples: Samples) -> Array | None:
    """A pandas index, unless it is unnamed numbers that may only count the rows."""
    if library(given) != "pandas" or not hasattr(given, "index") or not samples.identified:
        return None
    index = given.index
    ids: Array = index.to_frame().to_numpy(str)
    if any(index.names) or index.inferred_type == "string":
        return ids
    counts_rows = set(index) == set(range(len(index)))
    return None if counts_rows or not np.isin(samples.ids[:, -1], ids).all() else ids


def in_sample_order(values: Any, role: str, dataset: Dataset) -> Any:
    """By position, unless its index names the samples."""
    if library(values) != "pandas":
        return values
    ids = index_ids(values, samples := samples_of(dataset))
    if ids is None or np.array_equal(ids, samples.ids[:, -ids.shape[1] :]):
        return values
    if set(ids[:, -1].tolist()).isdisjoint(samples.ids[:, -1].tolist()):
        return values
    rows = row_of_each(ids, samples.ids, f"the index of {PARAMETERS[role]}")
    if len(absent := samples.ids[rows < 0, -1]):
        raise InputError(
            f"The index of {PARAMETERS[role]} names samples, but lacks {len(absent):,} of them, "
            f"such as {str(absent[0])!r}."
        )
    return values.iloc[rows]


def require_one_order(dataset: Dataset, vectors: Mapping[str, Any], covariates: Any) -> None:
    """Columns of one frame must not part, as they would if only the covariates went by IID."""
    if library(covariates) != "pandas" or not (names := id_names(covariates)):
        return
    samples, ids = samples_of(dataset), covariates[names[-1]].to_numpy(str)
    if not samples.identified or np.array_equal(ids, samples.ids[:, -1]):
        return
    for role, values in vectors.items():
        by_position = library(values) == "pandas" and index_ids(values, samples) is None
        if by_position and covariates.index.equals(getattr(values, "index", None)):
            raise InputError(
                f"The covariates are not in the samples' order, and {PARAMETERS[role]} has their "
                f"index, but no identifiers. Call set_index({names[-1]!r}) on its frame, or pass "
                "an array in the samples' order."
            )
