"""Finding Zarr arrays and groups, and naming them."""

import os
from typing import Any

import zarr
from zarr.storage import FsspecStore, ZipStore

from dprox.errors import InputError


def open_node(location: str) -> Any:
    """The array or group in a folder, in a zip file or at an fsspec URL."""
    store: Any = location
    if "://" not in location:
        path = os.path.abspath(location)
        store = ZipStore(path, mode="r") if os.path.isfile(path) else path
    try:
        return zarr.open(store, mode="r", use_consolidated=False)
    except ImportError as error:
        remedy = (
            'run `pip install ".[s3]"` in the dprox checkout' if "s3fs" in str(error) else error
        )
        raise InputError(f"cannot open {location} without another package: {remedy}") from error
    except Exception as error:
        raise InputError(f"cannot open {location} as a Zarr store: {error}") from error


def node_name(node: Any) -> str:
    return name_of(node.store, node.path)


def name_of(store: Any, path: str) -> str:
    """The path or URL of a node or chunk, as a user would write it."""
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else str(store)
    return f"{root.removeprefix('file://').removeprefix('zip://').rstrip('/')}/{path}".rstrip("/")
