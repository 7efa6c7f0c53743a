"""Files at a URL, which are read from a temporary copy.

One request for a whole file costs less than a reader's many small ones, and every reader then
treats it exactly as it treats a local file.
"""

import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import mkstemp
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from dprox.data.remote.retrying import retry
from dprox.data.remote.urls import is_http, redact
from dprox.data.scratch import has_room, writing_scratch

Item = TypeVar("Item")

# Downloads run ahead of the file that is being read, up to either limit.
AHEAD_FILES, AHEAD_BYTES = 16, 256 * 2**20
START_BYTES = 64  # which tell a file's format
# Details that change when a file is written, and that a listing gives just as `info` does
_STAMP_KEYS = ("size", "ETag", "etag", "mtime", "Last-Modified")


class RemoteFile:
    """Prints as its URL without credentials. Using it as a path downloads it, once.

    The copy is removed when this object is forgotten.
    """

    def __init__(self, filesystem: Any, path: str, listed: Mapping[str, Any]) -> None:
        """`listed` are its `details`."""
        self.filesystem, self.path = filesystem, path
        self.size: int | None = listed.get("size")
        self._stamps = _stamps(listed)
        self.url = redact(filesystem.unstrip_protocol(path))
        inside = self.url.partition("://")[2]
        self.parts = PurePosixPath(unquote(inside) if is_http(path) else inside).parts
        self.name = self.parts[-1]
        self._copy: str | None = None

    def __repr__(self) -> str:
        return self.url

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy": None}

    def __fspath__(self) -> str:
        if self._copy is None:
            with writing_scratch() as folder:
                if not has_room(self.size or 0):
                    raise OSError(f"it has no room for a copy of {self}")
                descriptor, local = mkstemp(prefix="dprox-", dir=folder)
            os.close(descriptor)
            weakref.finalize(self, Path(local).unlink, missing_ok=True)
            retry(self, self._download, local)
            self._copy = local
        return self._copy

    @cached_property
    def start(self) -> bytes:
        """The first bytes, without a copy of the rest."""
        if self._copy is not None or (self.size is not None and self.size <= START_BYTES):
            with open(self, "rb") as file:
                return file.read(START_BYTES)
        read = partial(self.filesystem.cat_file, self.path, start=0, end=START_BYTES)
        return bytes(retry(self, read)[:START_BYTES])  # A web server may ignore the range.

    def fetched(self) -> "RemoteFile":
        """This file with a copy. If it had none, the copy lasts only as long as the result."""
        file = self if self._copy is not None else copy(self)
        os.fspath(file)
        return file

    def has_changed(self) -> bool:
        """Since it was listed, as far as its server tells."""
        self.filesystem.invalidate_cache()
        if (now := details(self.filesystem, self.path)) is None:
            return True
        return any(self._stamps.get(key, stamp) != stamp for key, stamp in _stamps(now).items())

    def _download(self, local: str) -> None:
        self.filesystem.get_file(self.path, local)
        if self.size is not None and (size := os.path.getsize(local)) != self.size:
            raise OSError(f"{size:,} bytes arrived, but it was listed with {self.size:,}")


def _stamps(details: Mapping[str, Any]) -> dict[str, str]:
    """An ETag has its quotes in some replies only."""
    return {
        key: str(details[key]).strip('"') for key in _STAMP_KEYS if details.get(key) is not None
    }


File: TypeAlias = Path | RemoteFile


def fetched_ahead(sources: Iterable[Item]) -> Iterator[Item]:
    """The sources in order, of which the remote files are downloaded before their turn."""
    pool = ThreadPoolExecutor(AHEAD_FILES, "dprox-download")
    coming: deque[tuple[Future[Any], int]] = deque()
    try:
        for source in sources:
            if not isinstance(source, RemoteFile):
                while coming:
                    yield coming.popleft()[0].result()
                yield source
                continue
            coming.append((pool.submit(source.fetched), source.size or AHEAD_BYTES))
            while len(coming) > AHEAD_FILES or sum(s for _, s in list(coming)[1:]) >= AHEAD_BYTES:
                yield coming.popleft()[0].result()
        while coming:
            yield coming.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def details(filesystem: Any, path: str) -> dict[str, Any] | None:
    """fsspec's `info`, or None if there is nothing at the path."""

    def ask() -> dict[str, Any] | None:
        try:
            return dict(filesystem.info(path))
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure as an absent file.
            cause = error.__cause__
            if is_http(path) and cause is not None and getattr(cause, "status", None) != 404:
                raise cause from None
            return None

    return retry(filesystem.unstrip_protocol(path), ask)


def entries(filesystem: Any, folder: str) -> list[dict[str, Any]]:
    """fsspec's `ls`, which is empty if there is no such folder."""

    def ask() -> list[dict[str, Any]]:
        with suppress(FileNotFoundError):
            return list(filesystem.ls(folder, detail=True))
        return []

    return retry(filesystem.unstrip_protocol(folder), ask, verb="list")
