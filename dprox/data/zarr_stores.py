"""Finding Zarr arrays, and reading them through the library with faults named."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

from dprox.arrays import Array
from dprox.data.layout import digest
from dprox.data.raw_files import missing
from dprox.data.retrying import retry
from dprox.data.zarr_chunks import Region, check_visible, codec_name, damaged, local_chunks, touched
from dprox.errors import DproxError, InputError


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


def load(array: Any) -> Array:
    """All of a small array, with text as NumPy's ordinary strings."""
    values = StoredArray(array)[:]
    return np.array(values.tolist(), str) if values.dtype.kind in "OTS" else values


class StoredArray:
    """A Zarr array that any process can read. Serves as a `Vector`.

    If it is `complete`, every chunk was written, so an absent one is damage.
    """

    def __init__(self, array: Any, complete: bool = False) -> None:
        self.store = _portable(array.store)
        self.metadata, self.path, self.complete = array.metadata, array.path, complete
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.file_shape = array.shards or array.chunks
        self.name = name_of(self.store, self.path)
        writing_zip = isinstance(self.store, ZipStore) and not self.store.read_only
        self.resident = isinstance(self.store, MemoryStore) or writing_zip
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
        region = self._region(index if isinstance(index, tuple) else (index,))
        if self.local is not None:
            return self.local.read(region)
        if self.folder is not None:
            check_visible(self.folder)
        try:
            return retry(self.name, self.array.__getitem__, region)
        except (DproxError, MemoryError):
            raise
        except Exception:  # each codec has errors of its own
            self._name_undecodable(region)
            raise

    def prefetch(self, index: tuple[slice, ...]) -> None:
        if self.local is not None:
            self.local.prefetch(self._region(index))

    def describe(self) -> dict[str, Any]:
        files, places = self._files(), touched(self._region(()), self.file_shape)
        keys = [self.metadata.encode_chunk_key(place) for place in places]
        return {
            "format": f"Zarr v{self.metadata.zarr_format}",
            "location": self.name,
            "stored_dtype": str(self.dtype),
            "chunks": list(self.chunks),
            "shards": self.array.shards and list(self.array.shards),
            "compressors": [codec_name(codec) for codec in self.array.compressors],
            "stored_bytes": sum(files[key][0] for key in keys if key in files),
            "chunk_files": len(keys),
            "absent_chunks": sum(key not in files for key in keys),
        }

    def fingerprint(self) -> str:
        return digest(self.shape, self.dtype.name, self.chunks, sorted(self._files().items()))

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

    def _files(self) -> dict[str, tuple[int, object]]:
        """By key within the array, each file's size and a mark that changes when it is written."""
        if self.folder is not None:
            return _local_files(self.folder)
        if isinstance(self.store, FsspecStore):
            return _remote_files(self.store, self.path)
        prefix = f"{self.path}/" if self.path else ""
        keys = collect_aiterator(self.store.list_prefix(prefix))
        return {key.removeprefix(prefix): self._content_mark(key) for key in keys}

    def _content_mark(self, key: str) -> tuple[int, object]:
        if isinstance(self.store, ZipStore):
            entry = self.store._zf.getinfo(key)
            return entry.file_size, entry.CRC
        content: Any = sync(StorePath(self.store, key).get())
        return len(content), digest(content.as_numpy_array())


class _CheckedStore(WrapperStore[Any]):
    """Refuses an empty file, which the library would take for a shard of fill values."""

    absence_is_damage = False
    _supports_sync_io = False  # or newer versions of the library may go around `get`

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await self._store.get(key, prototype, byte_range)
        if content is None and self.absence_is_damage:
            raise missing(name_of(self._store, key))
        if content is not None and not len(content):
            raise damaged(name_of(self._store, key), "it ends too soon")
        return content


class _CompleteStore(_CheckedStore):
    absence_is_damage = True


def node_name(node: Any) -> str:
    return name_of(node.store, node.path)


def name_of(store: Any, path: str) -> str:
    """The path or URL of a node or chunk, as a user would write it."""
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else str(store)
    return f"{root.removeprefix('file://').removeprefix('zip://').rstrip('/')}/{path}".rstrip("/")


def _portable(store: Any) -> Any:
    """The store, read-only and independent of the working directory."""
    if type(store) is LocalStore:
        return LocalStore(os.path.abspath(store.root), read_only=True)
    if isinstance(store, ZipStore) and store.read_only:
        return sync(ZipStore.open(os.path.abspath(store.path), mode="r"))
    return store


def _local_files(folder: str) -> dict[str, tuple[int, object]]:
    files: dict[str, tuple[int, object]] = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (os.path.join(parent, name) for name in names):
            status = os.stat(path)
            files[os.path.relpath(path, folder)] = status.st_size, status.st_mtime_ns
    return files


def _remote_files(store: Any, path: str) -> dict[str, tuple[int, object]]:
    root = f"{store.path.rstrip('/')}/{path}".rstrip("/")
    store.fs.invalidate_cache()
    found: Any = sync(store.fs._find(root, detail=True))
    marks = ("ETag", "etag", "LastModified", "mtime", "created")
    return {
        name.removeprefix(f"{root}/"): (entry["size"], [str(entry.get(mark)) for mark in marks])
        for name, entry in found.items()
    }
