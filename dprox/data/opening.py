"""From whatever the user passes as X to a source or a dataset."""

import os
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from scipy.sparse import issparse

from dprox.data.cells.anndata import is_anndata_object, open_anndata_object
from dprox.data.files.mapped import open_array
from dprox.data.foreign import as_numpy, is_dask, is_lazy_polars, is_table, library
from dprox.data.genotypes.plink import open_plink, plink_set
from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.frames import feature_columns, holds_numbers, open_frame, role_values
from dprox.data.matrices.sparse import SparseSource
from dprox.data.matrices.sparse_by_rows import sparse_by_rows_if_tall
from dprox.data.roles import Roles, TargetNames, is_names
from dprox.data.samples.indexed import in_sample_order, require_one_order
from dprox.data.samples.known import file_and_column
from dprox.data.samples.roles import with_trait
from dprox.data.source import Dataset, Origin, Source
from dprox.data.tables.options import TableOptions
from dprox.data.vectors import PARAMETERS, matrix_only, open_vector, without_target
from dprox.data.views.assembling import (
    ViewOptions,
    assemble_view,
    joins_rows,
    names_plink_sets,
    several_sources,
)
from dprox.errors import InputError

_MEMORY = 2**28  # for encoding a table or computing a Dask graph, unless the caller has a budget
_NO_OPTIONS, _NO_VIEW = TableOptions(), ViewOptions()


class _Settings(NamedTuple):
    labelled: bool  # whether a target that comes with the data by default is wanted
    zero_is_missing: bool | None
    memory: int
    read_apart: bool


def open_matrix(X: Any) -> Source:
    return open_features(X).matrix


def open_features(
    X: Any, offset: Any = None, memory: int = _MEMORY, view: ViewOptions = _NO_VIEW
) -> Dataset:
    """X with its feature names, for prediction: no phenotype is read, or warned about."""
    return _open_with(
        X, {"offset": offset}, _NO_OPTIONS, view, _Settings(False, None, memory, False)
    )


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
    options: TableOptions = _NO_OPTIONS,
    view: ViewOptions = _NO_VIEW,
    zero_is_missing: bool | None = None,
    memory: int = _MEMORY,
    read_apart: bool = False,
) -> Dataset:
    """X with the vectors of its rows; those given here replace any that are stored with it.

    A string, as `target` or in place of a vector, names a column that is stored with X.
    `read_apart` says that the vectors will also be read on their own, outside the passes over X.
    `zero_is_missing` is the coding of a model's phenotype; see `parse_trait`.
    """
    given = {"target": target if y is None else y, "weight": sample_weight, "offset": offset}
    given |= {"part": fold_labels, "folds": folds, "groups": groups}
    labelled = given["target"] is None or isinstance(given["target"], str)
    return _open_with(
        X, given, options, view, _Settings(labelled, zero_is_missing, memory, read_apart)
    )


def is_raw(X: Any) -> bool:
    """Whether X can only be read as a table: the location of one, a lazy frame, or a list."""
    if isinstance(X, list | tuple):
        possible = all(isinstance(x, str | os.PathLike) or is_table(x) for x in X)
        return possible and any(is_table(x) or _is_npy(x) or is_raw(x) for x in X)
    if not isinstance(X, str | os.PathLike):
        return is_lazy_polars(X)
    from dprox.data.tables.finding.local import needs_conversion

    location = os.path.expanduser(X)
    if names_plink_sets(location) or (_is_npy(X) and os.path.isfile(location)):
        return False
    return needs_conversion(location)


def named_and_given(X: Any, given: dict[str, Any]) -> tuple[Roles, dict[str, Any]]:
    """Of what is given for each role, the names of X's columns, and the values.

    For a table, a list of distinct names is several targets, unless it has an entry for each row.
    """
    named: dict[str, Any] = {role: value for role, value in given.items() if isinstance(value, str)}
    y = given.get("target")
    if isinstance(y, TargetNames) or (is_names(y) and _are_targets(y, X)):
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
    X: Any, given: dict[str, Any], options: TableOptions, view: ViewOptions, settings: _Settings
) -> Dataset:
    roles, vectors = named_and_given(X, given)
    as_table = is_table(X) or is_raw(X) or (_is_npy(X) and (roles.role_columns or options.given))
    if not as_table or (view.given and _is_npy(X) and not options.given):
        for option in options.given:
            raise InputError(f"{option} is for raw tables and frames; X is used as it is.")
        return _open_in_place(X, roles, vectors, view, settings)
    for option in view.given:
        raise InputError(
            f"{option} is for data that is read in place, and X is a table. `dprox convert` makes "
            "a store of it; a penalty factor of 0 frees one of its own columns."
        )
    features = _numeric_features(X, roles, options)
    if features is not None:
        vectors |= _role_vectors(X, roles)
        dataset = _assemble(features, vectors, None, settings)
        if roles.role_columns:
            dataset = replace(dataset, encoding={"kind": "frame", **asdict(roles)})
    else:
        from dprox.data.tables.converting.datasets import open_tables

        encoded, vectors = open_tables(X, roles, vectors, options, settings.memory)
        dataset = _assemble(encoded, vectors, None, settings)
    rule = options.missing if "missing" in options.given else None
    return replace(dataset, origin=Origin(X, given, rule))


def _numeric_features(X: Any, roles: Roles, options: TableOptions) -> Any:
    """The features of a frame, if they need no encoding; otherwise None."""
    if not is_table(X) or is_raw(X) or {*options.given} - {"columns", "drop"}:
        return None
    features = feature_columns(X, roles, options)
    return features if holds_numbers(features) else None


def _role_vectors(frame: Any, roles: Roles) -> dict[str, Any]:
    vectors = role_values(frame, roles)
    if roles.groups is not None and not is_dask(frame):
        from dprox.data.tables.converting.datasets import read_groups

        vectors["groups"] = read_groups(frame, roles.groups)
    return vectors


def _open_in_place(
    X: Any, roles: Roles, vectors: dict[str, Any], view: ViewOptions, settings: _Settings
) -> Dataset:
    named, sources = _not_chosen_yet(X, roles), several_sources(X)
    target = named.get("target")
    stored_target = isinstance(target, str) and not (isinstance(X, Dataset) or _in_file(target))
    if sources is None and not view.given and len(named) == stored_target:
        return _assemble(X, vectors, target, settings)
    sources = sources or {"X": X}
    if any(map(is_dask, sources.values())):
        _refuse_names(named, None)
        raise InputError("X is a Dask collection: take subsets and joins with Dask itself.")
    parts = {name: _open(x, None, settings._replace(labelled=False)) for name, x in sources.items()}
    first, *_ = parts.values()
    if stored_target and not _has_columns(first):  # each format finds its own kind of target
        by_rows = len(parts) > 1 and joins_rows(list(parts.values()), view.join)
        for name in list(parts)[: len(parts) if by_rows else 1]:
            parts[name] = _open(sources[name], named["target"], settings)
        del named["target"]
    _refuse_names(named, first, roles.event)
    target, event = named.pop("target") if roles.event else (named.pop("target", None), None)
    require_one_order(first, vectors, view.covariates)
    dataset = assemble_view(parts, view, named, lambda own: _assemble(own, vectors, None, settings))
    if target is not None or (settings.labelled and "target" not in dataset.vectors):
        return with_trait(dataset, target, event, settings.zero_is_missing)
    return dataset


def _not_chosen_yet(X: Any, roles: Roles) -> dict[str, Any]:
    """The names for each role, less those that an open dataset has taken its vectors from."""
    if not isinstance(X, Dataset):
        return roles.by_role
    own = Roles.recorded(X.encoding).by_role | {"target": (X.encoding or {}).get("target")}
    return {role: name for role, name in roles.by_role.items() if name != own.get(role)}


def _in_file(name: str) -> bool:
    return file_and_column(name)[0] is not None


def _has_columns(dataset: Dataset) -> bool:
    """Whether its samples come with a table, as those of AnnData and PLINK do."""
    return dataset.obs is not None or bool(dataset.samples and dataset.samples.path)


def _refuse_names(named: dict[str, Any], dataset: Dataset | None, survival: bool = False) -> None:
    for role, name in named.items():
        names = [name] if isinstance(name, str) else name
        known = dataset and (dataset.samples or dataset.obs or all(map(_in_file, names)))
        if not (known and (isinstance(name, str) or survival)):
            parameter = "cv" if role == "folds" else PARAMETERS[role]
            raise InputError(
                f"{parameter}={name!r} names a column, but X is not a raw table. A store already "
                "has the columns that its conversion named. Name another file's as FILE:COLUMN."
            )


def _assemble(X: Any, given: dict[str, Any], target: str | None, settings: _Settings) -> Dataset:
    if any(map(is_dask, [X, *given.values()])):
        from dprox.data.dask.opening import open_together

        X, given = open_together(X, given, settings.memory, settings.read_apart)
    dataset = _open(X, target, settings)
    rows = dataset.matrix.shape[0]
    vectors = {
        role: open_vector(in_sample_order(values, role, dataset), role, rows)
        for role, values in given.items()
    }
    return (without_target(dataset) if "target" in vectors else dataset).with_vectors(vectors)


def _open(X: Any, target: str | None, settings: _Settings) -> Dataset:
    """Each library is imported only for its own kind of input."""
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike) and (calls := plink_set(os.path.expanduser(X))):
        return open_plink(calls, target, settings.labelled, settings.zero_is_missing)
    if isinstance(X, str | os.PathLike):
        from dprox.data.locations import open_location

        return open_location(os.fspath(X), target, settings.zero_is_missing)
    if library(X) == "zarr":
        from dprox.data.locations import open_zarr_node

        return open_zarr_node(X, target, settings.zero_is_missing)
    if is_anndata_object(X):
        return open_anndata_object(X, target, open_matrix)
    return open_frame(X) if is_table(X) else matrix_only(_open_array(X), target)


def _open_array(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if isinstance(X, CodedMatrix):
        from dprox.data.matrices.coded_source import CodedSource

        return CodedSource(X)
    if issparse(X):
        return sparse_by_rows_if_tall(SparseSource(X))
    return open_array(as_numpy(X, "X"))
