"""Converting raw files to a store."""

import logging
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from dprox.data.store_writing import Batch, refuse_existing, write_store
from dprox.data.tables.encoding import MISSING_RULES
from dprox.data.tables.files import Location, find_files
from dprox.data.tables.formats import kind_of
from dprox.data.tables.libsvm import LibsvmSchema
from dprox.data.tables.schema import Options, TableSchema
from dprox.engine.execution.memory import budget
from dprox.errors import InputError

logger = logging.getLogger(__name__)

Schema = TableSchema | LibsvmSchema


def convert(
    sources: Location | Sequence[Location],
    store: Location,
    target: str | None = None,
    *,
    weight: str | None = None,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    missing: str = "refuse",
    float32: bool = False,
    memory: int | str | None = None,
) -> Path:
    """Stream CSV, TSV, Parquet, LIBSVM or .npy files into a new store, and return its path.

    Parameters
    ----------
    sources : files, folders or glob patterns. Their columns are matched by name.
    store : the directory to create.
    target, weight : column names. For a .npy matrix, a column's number or another .npy file.
        LIBSVM files hold their own target.
    drop : columns to leave out.
    categorical : columns to one-hot encode whatever they hold. Text columns are, unasked;
        dates otherwise become days since 1970.
    missing : "refuse", "drop" those rows, or fill features with their "mean".
    float32 : round X to float32. Otherwise it takes the narrowest type that is exact.
    memory : the budget for reading, as in "2GB". By default, half of what is free.
    """
    if missing not in MISSING_RULES:
        raise InputError(f"missing must be one of {MISSING_RULES}, not {missing!r}.")
    allowed = budget(memory)
    refuse_existing(Path(store))
    files = find_files(sources)
    schema: Schema
    if all(kind_of(path) == "libsvm" for path in files):
        if weight is not None or drop or categorical or missing != "refuse":
            raise InputError(f"{files[0]} is a LIBSVM file: it has no named columns, and no gaps.")
        schema = LibsvmSchema(files, float32)
    elif target is None:
        raise InputError(f"Name the column to predict in {files[0]} with --target.")
    else:
        weight = None if weight is None else str(weight)
        options = Options(str(target), weight, _names(drop), _names(categorical), missing, float32)
        schema = TableSchema(files, options, allowed)
    _convert(schema, Path(store))
    if schema.dropped:
        logger.warning("Dropped %d of the rows for missing values.", schema.dropped)
    return Path(store)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


class _Outgrown(Exception):
    """Later rows need a wider type or another level than the first ones did."""


def _convert(schema: Schema, store: Path) -> None:
    """One read if the plan for the first rows suits all of them, and otherwise two."""
    batches = _observed(schema)
    first = next(batches)
    with suppress(_Outgrown):
        return _write(store, schema, _while_unchanged(schema, chain([first], batches)))
    for _ in batches:
        pass
    _write(store, schema, schema.read())


def _observed(schema: Any) -> Iterator[Any]:
    for rows in schema.read():
        schema.add(rows)
        logger.info("Converting: read %s rows", f"{schema.rows:,}")
        if not schema.problems:  # After a problem, reading goes on only to find the others.
            yield rows
    schema.check()


def _while_unchanged(schema: Schema, batches: Iterator[Any]) -> Iterator[Any]:
    version = schema.version()
    for rows in batches:
        if schema.version() != version:
            raise _Outgrown
        yield rows


def _write(store: Path, schema: Schema, batches: Iterator[Any]) -> None:
    plan = schema.plan()
    names, encoding = plan.feature_names, plan.encoding
    with closing(_read_ahead(map(plan.encode, batches))) as encoded:
        write_store(store, encoded, feature_names=names, encoding=encoding)


def _read_ahead(batches: Iterator[Batch]) -> Generator[Batch]:
    """Reads each batch while the one before it is written."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        try:
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield batch
        finally:
            del coming  # Its error refers to this frame, and the cycle would keep a file's copy.
