"""Where a new store is written: a local folder or a URL. A file appears there whole, or not."""

import os
import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from dprox.atomic import PARTIAL_FILES, staged
from dprox.data.remote.files import details, entries
from dprox.data.remote.retrying import retry
from dprox.data.remote.urls import concurrently, is_http, is_url, open_filesystem, redact
from dprox.errors import InputError

_UPLOADS, _UPLOAD_BYTES = 16, 128 * 2**20  # under way at once, up to either limit


class Destination(ABC):
    """Keys are paths within the store."""

    location: Path | str

    def __repr__(self) -> str:
        return redact(str(self.location))

    @abstractmethod
    def refuse_existing(self) -> None:
        """Check, before any work is done, that the store can be created."""

    @abstractmethod
    def create(self, key: str, content: bytes) -> None:
        """Make the store's folder, with its first file."""

    @abstractmethod
    def make_folders(self, folders: Collection[str]) -> None:
        """`put` makes none, so it cannot bring back a store that was removed."""

    @abstractmethod
    def put(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def start_of(self, key: str, count: int) -> bytes | None:
        """A file's first bytes, or None if there is no such file."""

    @abstractmethod
    def remove(self, members: Collection[str]) -> None:
        """Remove these files and folders in this order, and the store's folder if it is empty."""

    def remove_partial_files(self) -> None:  # noqa: B027
        """Remove what writers have left that were killed."""

    def _existing(self) -> InputError:
        return InputError(f"{self} already exists. Remove it, or choose another name.")


class LocalFolder(Destination):
    def __init__(self, location: Path) -> None:
        self.location, self.root = location, location.absolute()

    def refuse_existing(self) -> None:
        parent = Path(self.location).parent
        if os.path.lexists(self.root):
            raise self._existing()
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"Cannot create {self}: {parent} is not a writable folder.")

    def create(self, key: str, content: bytes) -> None:
        try:
            self.root.mkdir()
        except FileExistsError:  # Another conversion has just begun.
            raise self._existing() from None
        self.put(key, content)

    def make_folders(self, folders: Collection[str]) -> None:
        for folder in sorted(folders):
            (self.root / folder).mkdir(exist_ok=True)

    def put(self, key: str, content: bytes) -> None:
        with staged(self.root / key) as partial:
            partial.write_bytes(content)

    def start_of(self, key: str, count: int) -> bytes | None:
        with suppress(FileNotFoundError), (self.root / key).open("rb") as file:
            return file.read(count)
        return None

    def remove(self, members: Collection[str]) -> None:
        self.remove_partial_files()
        for path in map(self.root.joinpath, members):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        with suppress(OSError):
            self.root.rmdir()

    def remove_partial_files(self) -> None:
        for path in list(self.root.rglob(PARTIAL_FILES)):
            path.unlink(missing_ok=True)


class RemotePrefix(Destination):
    """The keys below a URL. Each is written by one request."""

    def __init__(self, url: str) -> None:
        if is_http(url):
            raise InputError(f"Cannot create {redact(url)}: a store cannot be written over HTTP.")
        self.location = url
        self.filesystem, path = open_filesystem(url)
        self.root = path.rstrip("/")
        # Such keys are not listed as they were written, so they could not be found again.
        if any(mark in self.root.rpartition("://")[2] for mark in ("//", "?")):
            raise InputError(f"Cannot create {self}: a store's path cannot hold '//' or '?'.")

    def refuse_existing(self) -> None:
        self.filesystem.invalidate_cache()
        if (found := details(self.filesystem, self.root)) and self._holds_a_file(found):
            raise self._existing()

    def _holds_a_file(self, entry: dict[str, Any]) -> bool:
        """Some S3 servers go on listing a folder whose keys were all removed."""
        if entry["type"] != "directory":
            return True
        path = entry["name"].rstrip("/")
        inside = (e for e in entries(self.filesystem, path) if e["name"].rstrip("/") != path)
        return any(map(self._holds_a_file, inside))

    def create(self, key: str, content: bytes) -> None:
        self.make_folders([""])
        self.put(key, content)

    def make_folders(self, folders: Collection[str]) -> None:
        # An object store has no folders, and s3fs would make a bucket for a mistyped name.
        for folder in () if self.filesystem.async_impl else sorted(folders):
            retry(self, self.filesystem.makedirs, f"{self.root}/{folder}", True, verb="write")

    def put(self, key: str, content: bytes) -> None:
        path = f"{self.root}/{key}"
        retry(f"{self}/{key}", self.filesystem.pipe_file, path, content, verb="write")

    def start_of(self, key: str, count: int) -> bytes | None:
        def read() -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(self.filesystem.cat_file(f"{self.root}/{key}", start=0, end=count))
            return None

        return retry(f"{self}/{key}", read)

    def remove(self, members: Collection[str]) -> None:
        """By `rm_file`, since `rm` would take a bracket in the store's name for a pattern."""
        filesystem = self.filesystem
        filesystem.invalidate_cache()
        found = retry(self, lambda: filesystem.find(self.root, withdirs=True, detail=True))
        folders = [self.root]
        for member in members:
            inside = [path for path in found if f"{path}/".startswith(f"{self.root}/{member}/")]
            files = [path for path in inside if found[path]["type"] != "directory"]
            concurrently(lambda path: retry(self, filesystem.rm_file, path, verb="remove"), files)
            folders += set(inside).difference(files)
        for folder in () if filesystem.async_impl else sorted(folders, reverse=True):
            with suppress(OSError):
                filesystem.rmdir(folder)


def destination_at(location: str | os.PathLike[str]) -> Destination:
    name = os.fspath(location).removeprefix("file://")
    return RemotePrefix(name) if is_url(name) else LocalFolder(Path(name))


class Uploads:
    """Moves files out of a local folder in the background. Leaving the context waits for them."""

    def __init__(self, folder: Path, put: Callable[[str, bytes], None]) -> None:
        self._folder, self._put = folder, put
        self._pool = ThreadPoolExecutor(_UPLOADS, "dprox-upload")
        self._pending: deque[tuple[Future[None], int]] = deque()

    def __enter__(self) -> "Uploads":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def add(self, file: Path) -> None:
        size = file.stat().st_size
        while self._pending and size + sum(each for _, each in self._pending) > _UPLOAD_BYTES:
            self._pending.popleft()[0].result()
        self._pending.append((self._pool.submit(self._move, file), size))

    def finish(self) -> None:
        while self._pending:
            self._pending.popleft()[0].result()

    def _move(self, file: Path) -> None:
        self._put(file.relative_to(self._folder).as_posix(), file.read_bytes())
        file.unlink()
