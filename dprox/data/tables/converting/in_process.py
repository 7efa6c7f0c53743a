"""Encoding raw tables, in as few reads as their rows allow."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from typing import Any, TypeVar

from dprox.data.remote.files import File
from dprox.data.roles import Roles
from dprox.data.store.chunks import RowBatch
from dprox.data.tables.converting.libsvm import LibsvmSchema
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.finding.changes import Snapshot
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.options import TableOptions
from dprox.data.tables.readers.base import Table
from dprox.errors import InputError

logger = logging.getLogger(__name__)

Schema = TableSchema | LibsvmSchema
Kept = TypeVar("Kept")


def open_schema(
    sources: Sequence[File | Table],
    roles: Roles,
    options: TableOptions,
    memory: int,
    labelled: bool,
) -> Schema:
    """If `labelled`, the tables must hold the target."""
    files = [source for source in sources if not isinstance(source, Table)]
    if len(files) == len(sources) and kind_of(files[0]) == "libsvm":
        if roles.by_role.keys() - {"target"} or {*options.given} - {"float32"}:
            raise InputError(f"{files[0]} is a LIBSVM file: it has no named columns, and no gaps.")
        return LibsvmSchema(files, options.float32)
    if labelled and roles.target is None:
        where = f" in {files[0]}" if files else ""
        raise InputError(f"Name the column to predict{where} with --target.")
    return TableSchema(sources, roles, options, memory)


class _PlanChanged(Exception):
    """Later rows need a wider type or another level than the first ones did."""


def encode_all(schema: Schema, keep: Callable[..., Kept]) -> Kept:
    """One read if the plan for the first rows suits all of them, and otherwise two.

    `keep` takes the arguments of `write_store`, less the path. It may be abandoned and called anew.
    """
    snapshot, batches = Snapshot(schema.sources), _read_and_add(schema)
    first = next(batches)
    with suppress(_PlanChanged):
        return _encode(schema, _while_unchanged(schema, chain([first], batches)), keep)
    for _ in batches:
        pass
    return _encode(schema, snapshot.checked_after(schema.read()), keep)


def learn_encoding(schema: Schema) -> dict[str, Any]:
    """The encoding alone, which always takes one read."""
    for _ in _read_and_add(schema):
        pass
    return schema.plan().encoding


def _read_and_add(schema: Any) -> Iterator[Any]:
    for rows in schema.read():
        schema.add(rows)
        logger.info("Converting: read %s rows", f"{schema.rows:,}")
        if not schema.problems:  # After a problem, reading goes on only to find the others.
            yield rows
    finish_schema(schema)


def finish_schema(schema: Schema) -> None:
    """Once all rows have been added: refuse their problems, and report what was dropped."""
    schema.check()
    if schema.dropped:
        logger.warning("Dropped %d of the rows for missing values.", schema.dropped)


def _while_unchanged(schema: Schema, batches: Iterator[Any]) -> Iterator[Any]:
    version = schema.version()
    for rows in batches:
        if schema.version() != version:
            raise _PlanChanged
        yield rows


def _encode(schema: Schema, batches: Iterator[Any], keep: Callable[..., Kept]) -> Kept:
    plan = schema.plan()
    encoding = plan.encoding

    def encoded() -> Iterator[RowBatch]:
        yield from map(plan.encode, batches)
        encoding.update(schema.plan().encoding)  # The means are known only now.

    with closing(_read_ahead(encoded())) as ahead:
        return keep(ahead, feature_names=plan.feature_names, encoding=encoding)


def _read_ahead(batches: Iterator[RowBatch]) -> Generator[RowBatch]:
    """Reads each batch while the one before it is written."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        try:
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield batch
        finally:
            del coming  # Its error refers to this frame, and the cycle would keep a file's copy.
