"""Finding Zarr arrays and groups, and naming them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any

import zarr
from zarr.storage import FsspecStore, WrapperStore, ZipStore

from dprox.errors import InputError


def open_node(location: str) -> Any:
    """The array or group in a folder, in a zip file or at an fsspec URL."""
    store: Any = location
    if "://" not in location:
        path = os.path.abspath(location)
        store = ZipStore(path, mode="r") if os.path.isfile(path) else path
    try:
        if "://" in location:
            store = FsspecStore.from_url(location, read_only=True)
            forget_listings(store)
        return zarr.open(store, mode="r", use_consolidated=False)
    except ImportError as error:
        remedy = (
            'run `pip install ".[s3]"` in the dprox checkout' if "s3fs" in str(error) else error
        )
        raise InputError(f"cannot open {location} without another package: {remedy}") from error
    except Exception as error:
        absent = isinstance(error, OSError)
        cause = "" if absent else f"it is damaged, or Zarr {zarr.__version__} does not support it: "
        raise InputError(f"cannot open {location} as a Zarr store: {cause}{error}") from error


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
        store = store._store
    if isinstance(store, FsspecStore):
        getattr(store.fs, "sync_fs", store.fs).invalidate_cache()


def node_name(node: Any) -> str:
    return name_of(node.store, node.path)


def name_of(store: Any, path: str) -> str:
    """The path or URL of a node or chunk, as a user would write it."""
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else str(store)
    return f"{root.removeprefix('file://').removeprefix('zip://').rstrip('/')}/{path}".rstrip("/")
