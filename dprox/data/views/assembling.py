"""One dataset from several sources, some of their rows and columns, and covariates."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.cells.normalizing import log_normalized
from dprox.data.genotypes.plink import plink_set
from dprox.data.remote.urls import is_url
from dprox.data.samples.covariates import read_covariates, with_covariates
from dprox.data.samples.roles import role_vector, with_samples
from dprox.data.source import Dataset, Source
from dprox.data.tables.finding.names import natural_order
from dprox.data.views.combining import (
    one_below_another,
    side_by_side,
    with_columns,
    with_other_columns,
    with_rows,
)
from dprox.data.views.selection import common_variants, extracted_columns, kept_rows
from dprox.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class ViewOptions:
    """The keywords of `open_dataset` for data that is read in place."""

    covariates: Any = None
    keep: Any = None
    extract: Any = None
    maf: float | None = None
    join: str | None = None
    log_normalize: bool = False

    @property
    def given(self) -> list[str]:
        return [each.name for each in fields(self) if getattr(self, each.name) is not each.default]


def several_sources(X: Any) -> dict[str, Any] | None:
    """By name, if X is a pattern, or a list of locations or matrices rather than one of rows.

    Files are in natural order, so chr2 precedes chr10 however a shell has sorted them.
    """
    if isinstance(X, str | os.PathLike):
        return None if (paths := _matches(X)) == [os.fspath(X)] else _in_order(paths)
    if not (isinstance(X, list | tuple) and X and all(map(_is_source, X))):
        return None
    if all(isinstance(x, str | os.PathLike) for x in X):
        paths = [path for x in X for path in _matches(x)]
        return _in_order(paths) if all(map(plink_set, paths)) else {path: path for path in paths}
    return {os.fspath(x) if isinstance(x, str) else f"X[{at}]": x for at, x in enumerate(X)}


def names_plink_sets(location: str) -> bool:
    return all(map(plink_set, _matches(location)))


def assemble_view(
    parts: dict[str, Dataset],
    view: ViewOptions,
    named: dict[str, str],
    with_given: Callable[[Dataset], Dataset],
) -> Dataset:
    """`named` are the columns of roles other than the target.

    `with_given` adds vectors that have a value for every stored row.
    """
    changes = len(parts) > 1 or view.given or named
    if changes and any(part.covariates is not None for part in parts.values()):
        raise InputError("X has its covariates already. Open it again, with all the options.")
    if len(parts) > 1 and joins_rows(list(parts.values()), view.join):
        parts = {"X": one_below_another(parts)}
    (name, first), *others = ((name, with_samples(part)) for name, part in parts.items())
    first = with_given(first)
    if view.keep is not None:
        first = with_rows(first, kept_rows(first, view.keep))
    dataset = side_by_side(first, dict(others), name, exact=view.keep is None)
    columns = None if view.extract is None else extracted_columns(dataset, view.extract)
    if view.maf is not None:  # as in PLINK, among all who are kept
        columns = common_variants(dataset, view.maf, columns)
    dataset, rows = _with_roles(dataset, named)
    covariates: dict[str, Array] = {}
    if view.covariates is not None:
        covariates, complete = read_covariates(dataset, view.covariates)
        rows &= complete
    if not rows.any():
        raise InputError("No sample has all the covariates and other columns that are named.")
    dataset = with_rows(dataset, np.flatnonzero(rows))
    if view.log_normalize:  # A cell's total is over all its genes.
        dataset = log_normalized(dataset)
    if columns is not None:
        dataset = with_columns(dataset, columns)
    if not covariates:
        return dataset
    kept = {name: values[rows] for name, values in covariates.items()}
    return with_covariates(with_other_columns(dataset), kept)


def _with_roles(dataset: Dataset, named: dict[str, str]) -> tuple[Dataset, Array]:
    """Also the rows that take part."""
    rows = np.ones(dataset.matrix.shape[0], bool)
    for role, column in named.items():
        values, present = role_vector(dataset, role, column)
        dataset, rows = dataset.with_vectors({role: values}), rows & present
    if "offset" in named:
        dataset = replace(dataset, encoding={**(dataset.encoding or {}), "offset": named["offset"]})
    return dataset, rows


def joins_rows(parts: list[Dataset], join: str | None) -> bool:
    """Unless told: by columns if those are variants, or have names of which none is shared."""
    if join not in (None, "rows", "columns"):
        raise InputError(f"join must be 'rows' or 'columns', not {join!r}.")
    if join is not None or parts[0].ploidy is not None:
        return join == "rows"
    first, second = (part.feature_names for part in parts[:2])
    return first is None or second is None or not set(first.tolist()).isdisjoint(second.tolist())


def _is_source(x: Any) -> bool:
    is_matrix = len(getattr(x, "shape", ())) == 2 and not isinstance(x, np.matrix)
    return is_matrix or isinstance(x, str | os.PathLike | Dataset | Source)


def _matches(location: Any) -> list[str]:
    pattern = os.fspath(location)
    if is_url(pattern) or glob.escape(pattern) == pattern or os.path.exists(pattern):
        return [pattern]
    return sorted(glob.glob(os.path.expanduser(pattern)), key=_in_natural_order) or [pattern]


def _in_order(paths: list[str]) -> dict[str, str]:
    """The three files of a PLINK set count as one."""
    distinct = {os.path.normpath(plink_set(path) or path) for path in paths}
    return {path: path for path in sorted(distinct, key=_in_natural_order)}


def _in_natural_order(path: str) -> str:
    return natural_order(Path(path))
