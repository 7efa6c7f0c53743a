"""Noticing that a file has changed between two reads, of which the first decided its encoding."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from dprox.data.remote.files import File, RemoteFile
from dprox.data.remote.urls import concurrently
from dprox.errors import InputError

Item = TypeVar("Item")


class Snapshot:
    """Files as they are before the first read. A remote one is as it was listed."""

    def __init__(self, sources: Sequence[object]) -> None:
        self._remote = [each for each in sources if isinstance(each, RemoteFile)]
        self._local = {each: _status(each) for each in sources if isinstance(each, Path)}

    def check(self) -> None:
        changed: list[File] = [path for path, was in self._local.items() if _status(path) != was]
        answers = concurrently(RemoteFile.has_changed, self._remote)
        changed += (file for file, answer in zip(self._remote, answers, strict=True) if answer)
        if changed:
            raise changed_file(changed[0])

    def checked_after(self, items: Iterable[Item]) -> Iterator[Item]:
        yield from items
        self.check()


def changed_file(name: object) -> InputError:
    return InputError(f"{name} changed while it was read. Try again once nothing writes to it.")


def _status(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
