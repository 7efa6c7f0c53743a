"""The files of a Zarr array: for its description, and to notice that it has changed."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeAlias

from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from dprox.data.layout import digest
from dprox.data.remote.files import details
from dprox.data.remote.retrying import retry
from dprox.data.remote.urls import concurrently, is_http
from dprox.data.zarr.nodes import name_of
from dprox.data.zarr.private import wait_for, zip_entry

Listing: TypeAlias = dict[str, tuple[int, object]]

_STAMP_KEYS = ("ETag", "etag", "LastModified", "mtime", "created")


def list_files(store: Any, path: str, expected: Iterable[str]) -> Listing:
    """By key within the array, each file's size and a stamp that changes when it is written.

    HTTP has no listings, so there each of the `expected` keys is asked for.
    """
    if type(store) is LocalStore:
        return _local_files(os.path.join(store.root, path))
    if isinstance(store, FsspecStore):
        return _remote_files(store, path, expected)
    prefix = f"{path}/" if path else ""
    keys = wait_for(_keys(store, prefix))
    return {key.removeprefix(prefix): _content_stamp(store, key) for key in keys}


async def _keys(store: Any, prefix: str) -> list[str]:
    return [key async for key in store.list_prefix(prefix)]


def _local_files(folder: str) -> Listing:
    files: Listing = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (os.path.join(parent, name) for name in names):
            status = os.stat(path)
            files[os.path.relpath(path, folder)] = status.st_size, status.st_mtime_ns
    return files


def _remote_files(store: Any, path: str, expected: Iterable[str]) -> Listing:
    root, filesystem = f"{store.path.rstrip('/')}/{path}".rstrip("/"), _blocking(store.fs)
    keys: tuple[str, ...] = _STAMP_KEYS
    if is_http(root):
        urls, keys = [f"{root}/{key}" for key in expected], ("ETag", "Last-Modified")
        found = dict(zip(urls, concurrently(partial(details, filesystem), urls), strict=True))
    else:
        filesystem.invalidate_cache()
        found = retry(name_of(store, path), partial(filesystem.find, root, detail=True))
        filesystem.invalidate_cache()
    return {
        name.removeprefix(f"{root}/"): (entry["size"] or 0, [str(entry.get(key)) for key in keys])
        for name, entry in found.items()
        if entry is not None
    }


def _blocking(filesystem: Any) -> Any:
    """The same file system, for calls from outside an event loop."""
    if hasattr(filesystem, "sync_fs"):
        return filesystem.sync_fs
    options = filesystem.storage_options | {"asynchronous": False}
    return type(filesystem)(*filesystem.storage_args, **options)


def _content_stamp(store: Any, key: str) -> tuple[int, object]:
    if isinstance(store, ZipStore):
        entry = zip_entry(store, key)
        return entry.file_size, entry.CRC
    content: Any = wait_for(StorePath(store, key).get())
    return len(content), digest(content.as_numpy_array())
