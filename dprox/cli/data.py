"""Opening the DATA of a command."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from dprox.data.roles import Targets
from dprox.data.source import Dataset
from dprox.data.tables.files import find_files, needs_conversion
from dprox.data.tables.formats import kind_of
from dprox.data.tables.options import Options
from dprox.errors import InputError

_ROLES = ("event", "weight", "offset", "folds", "groups")


def table_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for `convert` and `open_dataset` that are given."""
    names = [*_ROLES, *(field.name for field in fields(Options))]
    given = {name: getattr(arguments, name) for name in names} | {"target": target(arguments)}
    return {name: value for name, value in given.items() if value}


def target(arguments: Namespace, is_table: bool = True) -> Any:
    """None, a name, or several, each of which is a task."""
    names = arguments.target or [None]
    if len(names) > 1 and not is_table:
        raise InputError(f"Only raw tables take several targets, and {arguments.data[0]} is none.")
    return Targets(names) if len(names) > 1 else names[0]


def raw_files(locations: Sequence[str]) -> list[Path]:
    """The tables that DATA names; none if it names data that is used in place."""
    stored = [location for location in locations if not needs_conversion(location)]
    if not stored:
        return find_files(locations)
    if len(locations) > 1:
        raise InputError(f"Only tables can be combined, and {stored[0]} is not a table file.")
    return []


def training_data(files: list[Path], arguments: Namespace) -> Dataset:
    """The data in place or, for raw files, encoded."""
    from dprox.conversion import open_dataset

    options = table_options(arguments)
    if files and arguments.target is None and kind_of(files[0]) != "libsvm":
        raise InputError(f"Name the column to predict in {files[0]} with --target.")
    if files:
        return open_dataset(files, **options, memory=arguments.memory)
    for name in [name.replace("_", "-") for name in options if name != "target"]:
        raise InputError(f"--{name} is for raw tables; {arguments.data[0]} is used as it is.")
    return open_dataset(arguments.data[0], target=target(arguments, is_table=False))
