"""Opening a store as a dataset."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from dprox.arrays import Array
from dprox.data.remote.urls import concurrently
from dprox.data.source import Dataset, Vector
from dprox.data.store.writing import VERSIONS
from dprox.data.text import as_text
from dprox.data.vectors import PARAMETERS, open_vector
from dprox.data.zarr.arrays import open_zarr_matrix
from dprox.data.zarr.nodes import node_name, open_node
from dprox.data.zarr.stored import StoredArray
from dprox.errors import InputError

_ROLES = {"y": "target", "weights": "weight"}
_OWN_ROLES = _ROLES | {"offset": "offset", "folds": "folds", "groups": "groups"}


def is_store(node: Any) -> bool:
    return isinstance(node, zarr.Group) and ("dprox" in node.attrs or ("X" in node and "y" in node))


def open_store(location: str | os.PathLike[str]) -> Dataset:
    return open_store_group(open_node(os.fspath(location)), None)


def open_store_group(group: Any, target: str | None) -> Dataset:
    """dprox writes every chunk, so in its own stores an absent one is damage.

    A store has one target: `target`, if given, must be its name.
    """
    location, own = node_name(group), "dprox" in group.attrs
    header = _checked_header(group.attrs["dprox"], location) if own else {}
    roles, required = _OWN_ROLES if own else _ROLES, header.get("members", ["X"])
    wanted = [*{"X", "feature_names", *roles, *required}]
    members = dict(zip(wanted, concurrently(group.get, wanted), strict=True))  # each is a request
    for name in ["X", *required]:
        if members[name] is None:
            raise InputError(f"The store {location} lacks {name}.")
    stored = (header.get("encoding") or {}).get("target", "y")
    if target is not None and target.strip().casefold() not in ("y", stored.casefold()):
        raise InputError(f"The target of the store {location} is {stored!r}, not {target!r}.")
    matrix = open_zarr_matrix(members["X"], own)
    vectors = {
        role: _open_vector(members[name], role, matrix.shape[0], own)
        for name, role in roles.items()
        if members[name] is not None
    }
    folds, groups = vectors.pop("folds", None), vectors.pop("groups", None)
    names = _names(members["feature_names"], matrix.shape[1], own)
    return Dataset(matrix, vectors, names, header.get("encoding"), folds=folds, groups=groups)


def mark_as_private(dataset: Dataset) -> None:
    """Only this process can read the dataset's store, so a cluster's workers are sent its rows."""
    dataset.matrix.resident = True
    for vector in dataset.vectors.values():
        vector.resident = True  # type: ignore[attr-defined]


def _checked_header(header: Any, location: str) -> dict[str, Any]:
    version = header.get("version") if isinstance(header, dict) else None
    if version not in VERSIONS:
        raise InputError(f"{location} has format {version!r}; this dprox reads formats 1 and 2.")
    if not header.get("complete"):
        raise InputError(
            f"{location} is incomplete: its conversion was interrupted, or is still running. "
            "Remove it and convert again."
        )
    return dict(header)


def _open_vector(array: Any, role: str, rows: int, complete: bool) -> Vector:
    if not isinstance(array, zarr.Array):
        raise InputError(f"{array.name} in {array.store} is a group, not an array.")
    vector = open_vector(array, role if role in PARAMETERS else "part", rows)
    if complete and isinstance(vector, StoredArray):
        vector = StoredArray(array, complete=True)
    labels = array.attrs.get("labels") if complete else None
    return vector if labels is None else _Labelled(vector, np.array(labels, dtype=str))


def _names(array: Any, columns: int, complete: bool) -> Array | None:
    if array is None:
        return None
    names = StoredArray(array, complete, raw=True)
    if names.shape != (columns,):
        raise InputError(f"{names.name} has shape {names.shape}, but X has {columns} columns.")
    return as_text(names[:], names.name)


@dataclass
class _Labelled:
    """Text that is stored as positions in `labels`."""

    codes: Vector
    labels: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __getitem__(self, rows: slice) -> Array:
        return self.labels[self.codes[rows]]
