"""All that dprox uses of Zarr's private names, for which there are no public ones."""

from typing import Any

from zarr.core.sync import sync as wait_for  # on Zarr's event loop, to which its stores are bound
from zarr.storage import WrapperStore

__all__ = ["InterceptingStore", "wait_for", "wrapped", "zip_entry"]


class InterceptingStore(WrapperStore[Any]):
    """A wrapper whose `get` sees every read."""

    _supports_sync_io = False  # or newer versions of the library may go around `get`


def wrapped(store: Any) -> Any:
    return store._store


def zip_entry(store: Any, key: str) -> Any:
    """The `ZipInfo`, even of an archive that is being written or has no path."""
    return store._zf.getinfo(key)
