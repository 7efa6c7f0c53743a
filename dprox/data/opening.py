"""From whatever the user passes as X to a source or a dataset."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dprox.data.coded import CodedMatrix
from dprox.data.files.mapped import open_array
from dprox.data.foreign import as_numpy, is_dask, is_lazy_polars, is_table, library
from dprox.data.frames import feature_columns, holds_numbers, open_frame, role_values
from dprox.data.roles import Roles, Targets, is_names
from dprox.data.source import Dataset, Origin, Source
from dprox.data.sparse import SparseSource
from dprox.data.tables.options import Options
from dprox.data.tall import sparse_by_rows_if_tall
from dprox.data.vectors import PARAMETERS, bare, open_vector
from dprox.errors import InputError

_MEMORY = 2**28  # for encoding a table or computing a Dask graph, unless the caller has a budget
_AS_IT_IS = Options()


def open_matrix(X: Any) -> Source:
    return open_features(X).matrix


def open_features(X: Any, offset: Any = None, memory: int = _MEMORY) -> Dataset:
    """X with its feature names, for prediction: no phenotype is read, or warned about."""
    return _open_with(X, {"offset": offset}, _AS_IT_IS, False, memory, read_apart=False)


def open_dataset(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    target: Any = None,
    fold_labels: Any = None,
    folds: Any = None,
    groups: Any = None,
    options: Options = _AS_IT_IS,
    memory: int = _MEMORY,
    read_apart: bool = False,
) -> Dataset:
    """X with the vectors of its rows; those given here replace any that are stored with it.

    A string, as `target` or in place of a vector, names a column that is stored with X.
    `read_apart` says that the vectors will also be read on their own, outside the passes over X.
    """
    given = {"target": target if y is None else y, "weight": sample_weight, "offset": offset}
    given |= {"part": fold_labels, "folds": folds, "groups": groups}
    return _open_with(X, given, options, y is None or isinstance(y, str), memory, read_apart)


def is_raw(X: Any) -> bool:
    """Whether X can only be read as a table: the location of one, a lazy frame, or a list."""
    if isinstance(X, list | tuple):
        return bool(X) and all(isinstance(x, str | os.PathLike) or is_table(x) for x in X)
    if not isinstance(X, str | os.PathLike):
        return is_lazy_polars(X)
    from dprox.data.tables.files import needs_conversion

    location = os.path.expanduser(X)
    return needs_conversion(location) and not (_is_npy(X) and os.path.isfile(location))


def named_and_given(X: Any, given: dict[str, Any]) -> tuple[Roles, dict[str, Any]]:
    """Of what is given for each role, the names of X's columns, and the values.

    For a table, a list of distinct names is several targets, unless it has an entry for each row.
    """
    named: dict[str, Any] = {role: value for role, value in given.items() if isinstance(value, str)}
    y = given.get("target")
    if isinstance(y, Targets) or (is_names(y) and _are_targets(y, X)):
        named["target"] = y
    values = {role: v for role, v in given.items() if v is not None and role not in named}
    return Roles.of(named), values


def _are_targets(names: Any, X: Any) -> bool:
    if len(set(names)) < len(names):
        return False
    return is_raw(X) or (is_table(X) and (is_dask(X) or len(X) != len(names)))


def _is_npy(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) and os.fspath(X).endswith(".npy")


def _open_with(
    X: Any, given: dict[str, Any], options: Options, labelled: bool, memory: int, read_apart: bool
) -> Dataset:
    roles, vectors = named_and_given(X, given)
    features = _numeric_features(X, roles, options)
    if features is not None:
        vectors |= _role_vectors(X, roles)
        dataset = _assemble(features, vectors, None, labelled, memory, read_apart)
        if roles.role_columns:
            dataset = replace(dataset, encoding={"kind": "frame", **asdict(roles)})
    elif is_table(X) or is_raw(X) or (_is_npy(X) and (roles.role_columns or options.given)):
        from dprox.data.tables.datasets import open_tables

        encoded, vectors = open_tables(X, roles, vectors, options, memory)
        dataset = _assemble(encoded, vectors, None, labelled, memory, read_apart)
    else:
        _refuse_table_options(X, roles, options)
        return _assemble(X, vectors, roles.target, labelled, memory, read_apart)
    rule = options.missing if "missing" in options.given else None
    return replace(dataset, origin=Origin(X, given, rule))


def _numeric_features(X: Any, roles: Roles, options: Options) -> Any:
    """The features of a frame, if they need no encoding; otherwise None."""
    if not is_table(X) or is_raw(X) or {*options.given} - {"columns", "drop"}:
        return None
    features = feature_columns(X, roles, options)
    return features if holds_numbers(features) else None


def _role_vectors(frame: Any, roles: Roles) -> dict[str, Any]:
    vectors = role_values(frame, roles)
    if roles.groups is not None and not is_dask(frame):
        from dprox.data.tables.datasets import read_groups

        vectors["groups"] = read_groups(frame, roles.groups)
    return vectors


def _refuse_table_options(X: Any, roles: Roles, options: Options) -> None:
    """Other data may have a named target, but a dataset that is open has chosen its own."""
    named = roles.by_role
    if isinstance(X, Dataset):
        own = Roles.recorded(X.encoding).by_role | {"target": (X.encoding or {}).get("target")}
        named = {role: name for role, name in named.items() if name != own.get(role)}
    elif not roles.more_targets:
        named.pop("target", None)
    for role, name in named.items():
        parameter = "cv" if role == "folds" else PARAMETERS[role]
        raise InputError(f"{parameter}={name!r} names a column, but X is not a raw table.")
    for option in options.given:
        raise InputError(f"{option} is for raw tables and frames; X is used as it is.")


def _assemble(
    X: Any, given: dict[str, Any], target: str | None, labelled: bool, memory: int, read_apart: bool
) -> Dataset:
    if any(map(is_dask, [X, *given.values()])):
        from dprox.data.dask.opening import open_together

        X, given = open_together(X, given, memory, read_apart)
    dataset = _open(X, target, labelled)
    rows = dataset.matrix.shape[0]
    vectors = {role: open_vector(values, role, rows) for role, values in given.items()}
    for role, field in ("part", "fold_labels"), ("folds", "folds"), ("groups", "groups"):
        if role in vectors:
            dataset = replace(dataset, **{field: vectors.pop(role)})  # type: ignore[arg-type]
    if dataset.labelled is not None and "target" in vectors:
        dataset = replace(dataset, vectors={}, labelled=None)  # its weights only marked the gaps
    if dataset.labelled is not None and "weight" in vectors:
        vectors["weight"] = np.where(dataset.labelled, vectors["weight"][:], 0)
    return replace(dataset, vectors=dataset.vectors | vectors)


def _open(X: Any, target: str | None, labelled: bool) -> Dataset:
    """Each library is imported only for its own kind of input."""
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        from dprox.data.locations import open_location

        return open_location(os.fspath(X), target, labelled)
    if library(X) == "zarr":
        from dprox.data.locations import open_zarr_node

        return open_zarr_node(X, target)
    return open_frame(X) if is_table(X) else bare(_open_array(X), target)


def _open_array(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if isinstance(X, CodedMatrix):
        from dprox.data.coded_source import CodedSource

        return CodedSource(X)
    if issparse(X):
        return sparse_by_rows_if_tall(SparseSource(X))
    return open_array(as_numpy(X, "X"))
