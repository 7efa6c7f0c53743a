"""Opening the DATA of a command."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

from dprox.data.remote.files import File
from dprox.data.roles import TargetNames, with_event
from dprox.data.source import Dataset
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.finding.local import find_files, needs_conversion
from dprox.data.tables.options import TableOptions
from dprox.errors import InputError

_ROLES = ("weight", "offset", "folds", "groups")
_VIEW = ("covariates", "keep", "extract", "maf", "log_normalize")


def table_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for `convert` and `open_dataset` that are given."""
    names = [*_ROLES, *(field.name for field in fields(TableOptions))]
    given = {name: getattr(arguments, name) for name in names}
    given |= {"target": target(arguments), "event": once(arguments, "event")}
    return {name: value for name, value in given.items() if value}


def once(arguments: Namespace, option: str) -> str | None:
    """The value of an option that would be misread if the last of several were taken."""
    first, *more = getattr(arguments, option, None) or [None]
    if more:
        raise InputError(f"--{option} is given {1 + len(more)} times, but takes one value here.")
    return first


def target(arguments: Namespace) -> Any:
    """For a table: None, a name, or several, each of which is a task."""
    names = arguments.target or [None]
    return TargetNames(names) if len(names) > 1 else names[0]


def raw_files(locations: Sequence[str]) -> list[File]:
    """The tables that DATA names; none if it names data that is used in place."""
    stored = [location for location in locations if not _is_table(location)]
    if not stored:
        return find_files(locations)
    if len(stored) < len(locations):
        raise InputError(f"Tables are combined with tables only, and {stored[0]} is no table file.")
    return []


def _is_table(location: str) -> bool:
    from dprox.data.views.assembling import (
        names_plink_sets,  # It loads Numba, unlike `dprox convert`.
    )

    return needs_conversion(location) and not names_plink_sets(location)


def in_place(arguments: Namespace) -> str | list[str]:
    """DATA as `open_dataset` takes it."""
    locations: list[str] = arguments.data
    return locations if len(locations) > 1 else locations[0]


def view_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for joins and subsets that the command has, and that are given."""
    from dprox.data.views.selection import AllOf

    given = {name: getattr(arguments, name, None) for name in _VIEW}
    given |= {"keep": AllOf(arguments.keep or ()), "extract": once(arguments, "extract")}
    return {name: value for name, value in given.items() if value}


def traits(arguments: Namespace) -> list[Any]:
    """What each --target names of data in place, each time with its own --event."""
    from dprox.data.samples.known import each_column

    targets, events = (
        [column for wanted in given or [] for column in each_column(wanted)]
        for given in (arguments.target, arguments.event)
    )
    if events and targets and len(events) != len(targets):
        raise InputError(
            f"--target names {len(targets)} columns and --event {len(events)}. Each time needs its "
            "own event, and other kinds of trait a run of their own."
        )
    return [with_event(*pair) for pair in zip_longest(targets, events)]


def inputs(files: list[File], arguments: Namespace) -> list[Any]:
    """All that may be the path of a file which the command reads."""
    named: list[str] = []
    for option in ("target", "event", *_ROLES, "covariates", "keep", "extract"):
        given = getattr(arguments, option, None) or []
        named += [given] if isinstance(given, str) else given
    return [*(files or arguments.data), *named, *(name.rpartition(":")[0] for name in named)]


def training_sets(files: list[File], arguments: Namespace) -> list[Dataset]:
    """Raw files, encoded; or data in place, once for each trait, with one matrix for all."""
    from dprox.datasets import open_dataset

    view = view_options(arguments)
    if files and arguments.target is None and kind_of(files[0]) != "libsvm":
        raise InputError(f"Name the column to predict in {files[0]} with --target.")
    if files:
        return [open_dataset(files, **table_options(arguments), **view, memory=arguments.memory)]
    for name in (field.name for field in fields(TableOptions) if getattr(arguments, field.name)):
        option = name.replace("_", "-")
        raise InputError(f"--{option} is for raw tables; {arguments.data[0]} is used as it is.")
    first, *others = traits(arguments) or [None]
    roles = {name: getattr(arguments, name) for name in _ROLES}
    dataset = open_dataset(in_place(arguments), target=first, **roles, **view)
    return [dataset, *(open_dataset(dataset, target=other) for other in others)]
