"""Raw tables as a dataset: in memory if they are small, and otherwise in a temporary store."""

import os
import shutil
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
from scipy import sparse

from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.coded_source import CodedSource
from dprox.data.matrices.dense import ArraySource
from dprox.data.matrices.sparse import SparseSource
from dprox.data.roles import Roles
from dprox.data.scratch import writing_scratch
from dprox.data.source import Dataset, Source
from dprox.data.store.chunks import RowBatch
from dprox.data.store.reading import mark_as_private, open_store
from dprox.data.store.writing import write_store
from dprox.data.tables.converting.in_process import encode_all, open_schema
from dprox.data.tables.converting.on_workers import (
    ClusterConversion,
    NotShared,
    falling_back,
    read_on_workers,
    workers_see,
)
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.options import TableOptions
from dprox.data.tables.readers.opening import open_sources, open_table
from dprox.data.tables.rows import read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.data.vectors import open_vector

_HELD_SHARE = 4  # a table stays in memory if it takes at most this part of the budget


def open_tables(
    X: Any, roles: Roles, given: Mapping[str, Any], options: TableOptions, memory: int
) -> tuple[Dataset, dict[str, Any]]:
    """The dataset, and the `given` vectors without the rows that it has dropped."""
    sources, given = open_sources(X, given, memory)
    schema = open_schema(sources, roles, options, memory, labelled=False)
    if isinstance(schema, TableSchema) and given and options.missing != "refuse":
        schema.kept = []
    room, dataset = memory // _HELD_SHARE, None
    with falling_back():
        if conversion := read_on_workers(schema):
            dataset, schema = _from_workers(conversion, room), conversion.schema
    dataset = dataset or encode_all(schema, partial(_keep, room=room))
    if not dataset.matrix.resident:
        pa.default_memory_pool().release_unused()  # tens of megabytes, which the fit needs
    if schema.kept and schema.dropped:
        mask = np.concatenate(schema.kept)
        given = {k: np.asarray(open_vector(v, k, len(mask))[:])[mask] for k, v in given.items()}
    return dataset, given


def read_groups(frame: Any, name: str) -> Any:
    """The groups of a frame that is fitted in place, numbered as they would be in its file."""
    [table], _ = open_sources(frame, {}, 0)
    batches = read_rows(open_table(table, [], 0), Encoding([], groups=name), Vocabularies())
    return np.concatenate([np.zeros(0, np.int64), *(rows.vector("groups") for rows in batches)])


def _from_workers(conversion: ClusterConversion, room: int) -> Dataset:
    """The workers write a temporary store themselves if they can, and else send their rows here."""
    if conversion.nbytes > room and _scratch_is_shared():
        with suppress(NotShared):
            return _stored(conversion.write_new)
    plan = conversion.plan
    return _keep(conversion.batches(room), plan.feature_names, plan.encoding, room)


def _scratch_is_shared() -> bool:
    with writing_scratch() as parent, TemporaryDirectory(prefix="dprox-", dir=parent) as folder:
        return workers_see(Path(folder))


def _keep(
    batches: Iterator[RowBatch], feature_names: Sequence[str] | None, encoding: Any, room: int
) -> Dataset:
    held: deque[RowBatch] = deque()
    for batch in batches:
        held.append(batch)
        if (room := room - batch.nbytes) < 0:
            first = (held.popleft() for _ in range(len(held)))
            write = partial(write_store, feature_names=feature_names, encoding=encoding)
            return _stored(partial(write, batches=chain(first, batches)))
    matrices, *columns = zip(*(batch for batch in held if batch.X.shape[0]), strict=True)
    roles = zip(("target", "weight", "offset", "folds", "groups"), columns, strict=True)
    vectors = {role: np.concatenate(parts) for role, parts in roles if parts[0] is not None}
    folds, groups = vectors.pop("folds", None), vectors.pop("groups", None)
    names = None if feature_names is None else np.array(feature_names, object)
    dataset = Dataset(_joined(matrices), dict(vectors), names, encoding)
    return replace(dataset, folds=folds, groups=groups)


def _joined(matrices: Sequence[Any]) -> Source:
    if isinstance(matrices[0], CodedMatrix):
        return CodedSource.joined(matrices)
    if not sparse.issparse(matrices[0]):
        rows = sum(map(len, matrices))
        whole = np.empty((rows, matrices[0].shape[1]), matrices[0].dtype)
        return ArraySource(np.concatenate(matrices, out=whole))
    width = max(matrix.shape[1] for matrix in matrices)  # a LIBSVM batch is as wide as it needs
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return SparseSource(sparse.vstack(matrices, format="csr"))


def _stored(write: Callable[[Path], object]) -> Dataset:
    """The store is removed when its matrix is forgotten, or when Python ends."""
    with writing_scratch() as parent:
        folder = mkdtemp(prefix="dprox-", dir=parent)
    try:
        store = Path(folder, "data.zarr")
        write(store)
        _set_times_from_content(store)
        dataset = open_store(store)
        if not workers_see(store):
            mark_as_private(dataset)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(dataset.matrix, shutil.rmtree, folder, ignore_errors=True)
    return dataset


def _set_times_from_content(store: Path) -> None:
    """A checkpoint knows a store by its files' times: derive them from the content."""
    paths, checksum = sorted(store.rglob("*")), 0
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            while block := file.read(2**20):
                checksum = crc32(block, checksum)
    for path in paths:
        os.utime(path, (checksum >> 1, checksum >> 1))
