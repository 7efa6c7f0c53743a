"""The files of a Zarr array: for its description, and to notice that it has changed."""

import os
from typing import Any, TypeAlias

from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from dprox.data.layout import digest
from dprox.data.zarr.nodes import forget_listings

Listing: TypeAlias = dict[str, tuple[int, object]]


def list_files(store: Any, path: str) -> Listing:
    """By key within the array, each file's size and a mark that changes when it is written."""
    if type(store) is LocalStore:
        return _local_files(os.path.join(store.root, path))
    if isinstance(store, FsspecStore):
        return _remote_files(store, path)
    prefix = f"{path}/" if path else ""
    keys = collect_aiterator(store.list_prefix(prefix))
    return {key.removeprefix(prefix): _content_mark(store, key) for key in keys}


def _local_files(folder: str) -> Listing:
    files: Listing = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (os.path.join(parent, name) for name in names):
            status = os.stat(path)
            files[os.path.relpath(path, folder)] = status.st_size, status.st_mtime_ns
    return files


def _remote_files(store: Any, path: str) -> Listing:
    root = f"{store.path.rstrip('/')}/{path}".rstrip("/")
    forget_listings(store)
    found: Any = sync(store.fs._find(root, detail=True))
    forget_listings(store)
    marks = ("ETag", "etag", "LastModified", "mtime", "created")
    return {
        name.removeprefix(f"{root}/"): (entry["size"], [str(entry.get(mark)) for mark in marks])
        for name, entry in found.items()
    }


def _content_mark(store: Any, key: str) -> tuple[int, object]:
    if isinstance(store, ZipStore):
        entry = store._zf.getinfo(key)
        return entry.file_size, entry.CRC
    content: Any = sync(StorePath(store, key).get())
    return len(content), digest(content.as_numpy_array())
