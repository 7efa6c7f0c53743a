"""Reading a region of a Zarr array, with faults named."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore, StorePath, ZipStore

from dprox.arrays import Array
from dprox.data.files.raw import missing
from dprox.data.layout import digest
from dprox.data.remote.retrying import retry
from dprox.data.text import as_text
from dprox.data.zarr.chunks import Region, check_visible, codec_name, damaged, local_chunks, touched
from dprox.data.zarr.conventions import mask_and_scale_of
from dprox.data.zarr.listing import list_files
from dprox.data.zarr.nodes import forget_listings, name_of
from dprox.data.zarr.private import InterceptingStore, wait_for, wrapped
from dprox.errors import DproxError, InputError


def load(array: Any) -> Array:
    """All of a small array as it is stored, with text as NumPy's ordinary strings."""
    values = StoredArray(array, raw=True)[:]
    return np.array(as_text(values, array.name), str) if values.dtype.kind in "OTS" else values


class StoredArray:
    """A Zarr array that any process can read. Serves as a `Vector`.

    If it is `complete`, every chunk was written, so an absent one is damage. Unless it is `raw`,
    its values are scaled and masked as its attributes say.
    """

    def __init__(self, array: Any, complete: bool = False, raw: bool = False) -> None:
        self.store = _portable(array.store)
        self.metadata, self.path = array.metadata, array.path
        self.name = name_of(self.store, self.path)
        _require_supported(array, self.name)
        # Zarr has had this setting since 3.2.
        fills = getattr(getattr(array, "config", None), "read_missing_chunks", True)
        self.complete = complete = complete or not fills
        self.mask_and_scale = None if raw else mask_and_scale_of(array, self.name)
        self.shape, self.chunks = array.shape, array.chunks
        self.dtype = array.dtype if self.mask_and_scale is None else self.mask_and_scale.dtype
        self.file_shape = array.shards or array.chunks
        private_zip = isinstance(self.store, ZipStore) and not _can_reopen(self.store)
        self.resident = isinstance(self.store, MemoryStore) or private_zip
        local = type(self.store) is LocalStore
        self.folder = os.path.join(self.store.root, self.path).rstrip("/") if local else None
        self.remote = not (local or self.resident or isinstance(self.store, ZipStore))
        self.local = local_chunks(array, self.folder, complete) if self.folder else None

    @cached_property
    def array(self) -> Any:
        store = (_CompleteStore if self.complete else _CheckedStore)(self.store)
        return zarr.Array(zarr.AsyncArray(self.metadata, StorePath(store, self.path)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "array"}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        values = self._read(self._region(index if isinstance(index, tuple) else (index,)))
        return values if self.mask_and_scale is None else self.mask_and_scale.decode(values)

    def _read(self, region: Region) -> Array:
        if self.local is not None:
            return self.local.read(region)
        if self.folder is not None:
            check_visible(self.folder)
        try:
            values = retry(self.name, self.array.__getitem__, region)
        except (DproxError, MemoryError):
            raise
        except Exception:  # each codec has errors of its own
            self._name_undecodable(region)
            raise
        if self.remote and self.array.store.met_absence:
            self._require_visible()
        return values

    def _require_visible(self) -> None:
        """If the array is gone, or a worker sees another server, every chunk seems absent."""
        document = ".zarray" if self.metadata.zarr_format == 2 else "zarr.json"
        place = StorePath(self.store, self.path) / document
        if retry(self.name, lambda: wait_for(place.get())) is None:
            raise missing(self.name)

    def prefetch(self, index: tuple[slice, ...]) -> None:
        if self.local is not None:
            self.local.prefetch(self._region(index))

    def describe(self) -> dict[str, Any]:
        keys = list(self._keys())
        files = list_files(self.store, self.path, keys)
        return {
            "format": f"Zarr v{self.metadata.zarr_format}",
            "location": self.name,
            "stored_dtype": str(self.array.dtype),
            "chunks": list(self.chunks),
            "shards": self.array.shards and list(self.array.shards),
            "compressors": [codec_name(codec) for codec in self.array.compressors],
            "stored_bytes": sum(files[key][0] for key in keys if key in files),
            "chunk_files": len(keys),
            "absent_chunks": sum(key not in files for key in keys),
        }

    def fingerprint(self) -> str:
        files = sorted(list_files(self.store, self.path, self._keys()).items())
        return digest(self.shape, self.dtype.name, self.chunks, files)

    def _keys(self) -> Iterator[str]:
        yield from map(self.metadata.encode_chunk_key, touched(self._region(()), self.file_shape))

    def _region(self, index: tuple[slice, ...]) -> Region:
        parts = zip(index + (slice(None),) * len(self.shape), self.shape, strict=False)
        return tuple(slice(*part.indices(length)[:2]) for part, length in parts)

    def _name_undecodable(self, region: tuple[slice, ...]) -> None:
        for place in touched(region, self.file_shape):
            try:
                self.array.blocks[place]
            except Exception as error:
                key = self.metadata.encode_chunk_key(place)
                raise damaged(f"{self.name}/{key}", error) from error


def describe_together(members: list[StoredArray], location: str) -> dict[str, Any]:
    """The first array's description, with the files of them all."""
    parts = [member.describe() for member in members]
    counts = ("stored_bytes", "chunk_files", "absent_chunks")
    totals = {name: sum(part[name] for part in parts) for name in counts}
    return {**parts[0], "location": location, **totals}


class _CheckedStore(InterceptingStore):
    """Refuses an empty file, which the library would take for a shard of fill values."""

    absence_is_damage = False
    met_absence = False

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        forget_listings(store := wrapped(self))
        content = await store.get(key, prototype, byte_range)
        if content is None and self.absence_is_damage:
            raise missing(name_of(store, key))
        self.met_absence |= content is None
        if content is not None and not len(content):
            raise damaged(name_of(store, key), "it ends too soon")
        return content


class _CompleteStore(_CheckedStore):
    absence_is_damage = True


def _require_supported(array: Any, name: str) -> None:
    try:
        _ = array.chunks, array.shards
    except NotImplementedError:
        raise InputError(
            f"{name} has chunks of unequal sizes (a rectilinear grid), which dprox does not "
            "support. Write it with regular chunks"
        ) from None
    if getattr(array.metadata, "storage_transformers", None):
        raise InputError(f"{name} uses storage transformers, which dprox does not support")
    if any("pickle" in codec_name(codec) for codec in (*array.filters, *array.compressors)):
        raise InputError(
            f"{name} uses the pickle codec, which dprox does not support: it can run any code"
        )


def _can_reopen(store: ZipStore) -> bool:
    """Another process cannot open an archive that is being written, or that has no path."""
    return store.read_only and store.path is not None


def _portable(store: Any) -> Any:
    """The store, read-only and independent of the working directory."""
    if type(store) is LocalStore:
        return LocalStore(os.path.abspath(store.root), read_only=True)
    if isinstance(store, ZipStore) and _can_reopen(store):
        return wait_for(ZipStore.open(os.path.abspath(store.path), mode="r"))
    return store
