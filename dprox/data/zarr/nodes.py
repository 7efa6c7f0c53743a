"""Finding Zarr arrays and groups, and naming them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any

import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, WrapperStore, ZipStore

from dprox.data.remote.retrying import retry_async
from dprox.data.remote.urls import is_url, redact, storage_options
from dprox.data.zarr.private import wrapped
from dprox.errors import InputError


class _RetryingStore(FsspecStore):
    """Retries each request by itself, those for metadata too."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return await retry_async(name_of(self, key), super().get, key, prototype, byte_range)


def open_node(location: str) -> Any:
    """The array or group in a folder, in a zip file or at an fsspec URL."""
    store: Any = location
    if not is_url(location):
        path = os.path.abspath(location)
        store = ZipStore(path, mode="r") if os.path.isfile(path) else path
    try:
        if is_url(location):
            # To read a chunk in parts, s3fs would first ask for its size: twice the latency.
            options = storage_options(location, max_concurrency=1)
            store = _RetryingStore.from_url(location, options, read_only=True)
            forget_listings(store)
        return zarr.open(store, mode="r", use_consolidated=False)
    except NodeNotFoundError:
        message = f"cannot open {redact(location)} as a Zarr store: there is none at that place"
        raise InputError(message) from None
    except Exception as error:
        unread = isinstance(error, OSError | ImportError | InputError)
        cause = "" if unread else f"it is damaged, or Zarr {zarr.__version__} does not support it: "
        message = f"cannot open {redact(location)} as a Zarr store: {cause}{redact(str(error))}"
        raise InputError(message) from None


@contextmanager
def reading_members(node: Any) -> Iterator[None]:
    """Zarr parses a member's metadata when it is first named, and has no one error for failing."""
    forget_listings(node.store)
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError | Warning) or not _came_through_zarr(error):
            raise
        raise InputError(
            f"{node_name(node)} has a member that is damaged, or that uses a feature which Zarr "
            f"{zarr.__version__} does not support: {error}"
        ) from error


def _came_through_zarr(error: Exception) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(module.startswith("zarr.") for module in modules)


def forget_listings(store: Any) -> None:
    """fsspec keeps listings for ever, and by them denies that a file written since then exists."""
    while isinstance(store, WrapperStore):
        store = wrapped(store)
    if isinstance(store, FsspecStore):
        getattr(store.fs, "sync_fs", store.fs).invalidate_cache()


def node_name(node: Any) -> str:
    return name_of(node.store, node.path)


def name_of(store: Any, path: str) -> str:
    """The path or URL of a node or chunk, as a user would write it."""
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else str(store)
    root = redact(root).removeprefix("file://").removeprefix("zip://")
    return f"{root.rstrip('/')}/{path}".rstrip("/")
