"""Opening the DATA of a command."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zlib import crc32

from dprox.data.opening import open_dataset
from dprox.data.source import Dataset
from dprox.data.tables.files import find_files, needs_conversion
from dprox.errors import InputError

_UNSET: dict[str, Any] = {
    "weight": None,
    "drop": [],
    "categorical": [],
    "missing": "refuse",
    "float32": False,
}


def table_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("target", *_UNSET)}


def raw_files(locations: Sequence[str]) -> list[Path]:
    """The tables that DATA names; none if it names data that is used in place."""
    stored = [location for location in locations if not needs_conversion(location)]
    if not stored:
        return find_files(locations)
    if len(locations) > 1:
        raise InputError(f"Only tables can be combined, and {stored[0]} is not a table file.")
    return []


@contextmanager
def training_data(files: list[Path], arguments: Namespace) -> Iterator[Dataset]:
    """The data in place or, for raw files, in a store that lasts as long as the block."""
    options = table_options(arguments)
    if not files:
        for name in [name for name, unset in _UNSET.items() if options[name] != unset]:
            raise InputError(f"--{name} is for raw tables; {arguments.data[0]} is used as it is.")
        yield open_dataset(arguments.data[0], target=arguments.target)
        return
    from dprox.conversion import convert

    with TemporaryDirectory(prefix="dprox-") as scratch:
        store = convert(files, Path(scratch, "data.zarr"), **options, memory=arguments.memory)
        if arguments.checkpoint is not None:
            _stamp(store, files, options)
        yield open_dataset(store)


def _stamp(store: Path, files: list[Path], options: dict[str, Any]) -> None:
    """A checkpoint knows a store by its files' times: derive them from what was converted."""
    origin = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    seconds = crc32(repr((origin, options)).encode()) >> 1
    for path in store.rglob("*"):
        os.utime(path, (seconds, seconds))
