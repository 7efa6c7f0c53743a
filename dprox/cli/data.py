"""Opening the DATA of a command."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from dprox.data.remote.files import File
from dprox.data.roles import Targets
from dprox.data.source import Dataset
from dprox.data.tables.files import find_files, needs_conversion
from dprox.data.tables.formats import kind_of
from dprox.data.tables.options import Options
from dprox.errors import InputError

_ROLES = ("event", "weight", "offset", "folds", "groups")
_VIEW = ("covariates", "keep", "extract", "maf", "log_normalize")


def table_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for `convert` and `open_dataset` that are given."""
    names = [*_ROLES, *(field.name for field in fields(Options))]
    given = {name: getattr(arguments, name) for name in names} | {"target": target(arguments)}
    return {name: value for name, value in given.items() if value}


def target(arguments: Namespace) -> Any:
    """For a table: None, a name, or several, each of which is a task."""
    names = arguments.target or [None]
    return Targets(names) if len(names) > 1 else names[0]


def raw_files(locations: Sequence[str]) -> list[File]:
    """The tables that DATA names; none if it names data that is used in place."""
    stored = [location for location in locations if not _is_table(location)]
    if not stored:
        return find_files(locations)
    if len(stored) < len(locations):
        raise InputError(f"Tables are combined with tables only, and {stored[0]} is no table file.")
    return []


def _is_table(location: str) -> bool:
    from dprox.data.views import names_plink_sets  # It loads Numba, unlike `dprox convert`.

    return needs_conversion(location) and not names_plink_sets(location)


def in_place(arguments: Namespace) -> str | list[str]:
    """DATA as `open_dataset` takes it."""
    locations: list[str] = arguments.data
    return locations if len(locations) > 1 else locations[0]


def view_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for joins and subsets that the command has, and that are given."""
    return {name: value for name in _VIEW if (value := getattr(arguments, name, None))}


def traits(arguments: Namespace) -> list[str]:
    """What each --target names of data in place."""
    from dprox.data.samples.known import each_column

    return [column for wanted in arguments.target or [] for column in each_column(wanted)]


def inputs(files: list[File], arguments: Namespace) -> list[Any]:
    """All that may be the path of a file which the command reads."""
    named: list[str] = []
    for option in ("target", *_ROLES, "covariates", "keep", "extract"):
        given = getattr(arguments, option, None) or []
        named += [given] if isinstance(given, str) else given
    return [*(files or arguments.data), *named, *(name.rpartition(":")[0] for name in named)]


def training_sets(files: list[File], arguments: Namespace) -> list[Dataset]:
    """Raw files, encoded; or data in place, once for each trait, with one matrix for all."""
    from dprox.datasets import open_dataset

    options, view = table_options(arguments), view_options(arguments)
    if files and arguments.target is None and kind_of(files[0]) != "libsvm":
        raise InputError(f"Name the column to predict in {files[0]} with --target.")
    if files:
        return [open_dataset(files, **options, **view, memory=arguments.memory)]
    for name in [name.replace("_", "-") for name in options if name not in ("target", *_ROLES)]:
        raise InputError(f"--{name} is for raw tables; {arguments.data[0]} is used as it is.")
    names = traits(arguments)
    options["target"] = names[0] if names else None
    dataset = open_dataset(in_place(arguments), **options, **view)
    more = [open_dataset(dataset, target=name, event=arguments.event) for name in names[1:]]
    return [dataset, *more]
