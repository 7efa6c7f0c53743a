"""Creating a store, in a folder or at a URL, so that an unfinished one cannot pass for it."""

import errno
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import zarr

from dprox.data.remote.urls import concurrently
from dprox.data.scratch import writing_scratch
from dprox.data.store.chunks import CHUNK_BYTES, BatchWriter, Output, RowBatch
from dprox.data.store.destinations import LocalFolder, Uploads, destination_at
from dprox.errors import InputError

logger = logging.getLogger(__name__)

# Version 2 adds level codes, more vectors and its own encoding. A store without them is version 1.
VERSIONS = (1, 2)
_HEADER = "zarr.json"
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_MEMBERS = (*RowBatch._fields, "feature_names")


def write_store(
    path: str | os.PathLike[str],
    batches: Iterable[RowBatch | tuple[Any, ...]],
    *,
    feature_names: Sequence[str] | None = None,
    encoding: dict[str, Any] | None = None,
    chunk_bytes: int = CHUNK_BYTES,
) -> Any:
    """Write batches of rows as a new store, holding one at a time.

    A failure leaves nothing behind, and a killed process leaves a store that is marked incomplete.

    Parameters
    ----------
    path : path or URL
        The store to create. Nothing may exist there.
    batches : iterable of (X, y) or (X, y, weights)
        The first batch sets the types, and whether X is stored as dense or sparse.
    feature_names : list of str, optional
        A name for each column.
    encoding : dict, optional
        How a raw table became these columns, as `dprox.convert` records it.
    chunk_bytes : int, optional
        About how large each chunk is.

    Returns
    -------
    Path or str
        The store's folder, or its URL. Pass it to `fit` in place of X and y.

    Examples
    --------
    >>> import numpy as np
    >>> from dprox.data.store import write_store
    >>> batches = ((np.eye(3) * size, np.arange(3.0)) for size in (1, 2))
    >>> print(write_store("rows.zarr", batches, feature_names=["a", "b", "c"]))
    rows.zarr
    """
    filled = (batch for batch in (RowBatch(*each) for each in batches) if batch.X.shape[0])
    with new_store(path) as store:
        with store.own_output() as output:
            if (first := next(filled, None)) is None:
                raise InputError("There are no rows to store.")
            writer = BatchWriter(output, first, chunk_bytes)
            store.make_folders(writer)
            writer.append(first)
            del first
            for batch in filled:
                writer.append(batch)
            for array in writer.arrays:
                array.pad()
        store.commit(writer, feature_names, encoding)
    return store.destination.location


class NewStore:
    """A store that is being written, by any number of processes.

    Until it is complete, its header names this conversion. Every write checks that, so a task that
    outlives its conversion cannot spoil a later store in the same place.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.destination = destination_at(location)
        header = {"version": 1, "complete": False, "conversion": uuid4().hex}
        self.claim = _group_metadata(header)

    def is_ours(self) -> bool:
        return self.destination.start_of(_HEADER, len(self.claim)) == self.claim

    def put(self, key: str, content: bytes) -> None:
        if not self.is_ours():
            raise InputError(f"{self.destination} was removed or replaced while it was written.")
        self.destination.put(key, content)

    @contextmanager
    def spooled_output(self) -> Iterator[Output]:
        """A temporary folder, from which full chunks are moved to the store."""
        with (
            writing_scratch() as parent,
            TemporaryDirectory(prefix="dprox-", dir=parent) as folder,
            Uploads(Path(folder), self.put) as uploads,
        ):
            yield Output(Path(folder), uploads.add)
            uploads.finish()

    @contextmanager
    def own_output(self) -> Iterator[Output]:
        """For the only writer, which can write a local store in place."""
        if isinstance(self.destination, LocalFolder):
            yield Output(self.destination.root)
        else:
            with self.spooled_output() as output:
                yield output

    def make_folders(self, writer: BatchWriter) -> None:
        self.destination.make_folders({"X", *(array.name for array in writer.arrays)})

    def commit(
        self, writer: BatchWriter, names: Sequence[str] | None, encoding: dict[str, Any] | None
    ) -> None:
        """Once all chunks are there, write the members' metadata and then the header.

        Any earlier, a member could be opened by itself, and its absent chunks be read as zeros.
        """
        files: dict[str, Any] = {}
        group = zarr.open_group(files, mode="w", zarr_format=3)
        writer.describe(group)
        if names is not None:
            _write_names(group, names, writer.matrix.columns)
        keys = files.keys() - {_HEADER}
        self.destination.make_folders({key.rpartition("/")[0] for key in keys})
        concurrently(lambda key: self.put(key, files[key].to_bytes()), keys)
        version = max((encoding or {}).get("version", 1), writer.version)
        members = sorted(group.keys())
        header = {"version": version, "complete": True, "members": members, "encoding": encoding}
        self.destination.remove_partial_files()
        self.put(_HEADER, _group_metadata(header))


@contextmanager
def new_store(location: str | os.PathLike[str]) -> Iterator[NewStore]:
    """After a failure, what was written is removed, and nothing else."""
    store = NewStore(location)
    store.destination.refuse_existing()
    store.destination.create(_HEADER, store.claim)
    try:
        yield store
    except BaseException as error:
        try:
            if store.is_ours():
                store.destination.remove([_HEADER, *_MEMBERS])
        except InputError as failure:
            logger.warning("An unfinished store is left at %s: %s", store.destination, failure)
        if isinstance(error, OSError) and error.errno in _WRITE_ERRORS:
            raise InputError(f"cannot write {store.destination}: {error.strerror}") from error
        raise


def _group_metadata(header: dict[str, Any]) -> bytes:
    group = {"attributes": {"dprox": header}, "zarr_format": 3, "node_type": "group"}
    return json.dumps(group, indent=2).encode()


def _write_names(group: zarr.Group, names: Sequence[str], columns: int) -> None:
    if len(names) != columns:
        raise InputError(f"There are {len(names)} feature names for {columns} columns.")
    array = group.create_array("feature_names", shape=(columns,), chunks=(columns,), dtype=str)
    array.with_config({"write_empty_chunks": True})[:] = np.array(names, dtype=object)
