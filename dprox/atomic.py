"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from dprox.errors import InputError

PARTIAL_FILES = ".dprox-*.partial"  # what a process leaves that is killed within `staged`


def check_output(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse a place that cannot take a new file. Worth calling before a long computation."""
    if "://" in os.fspath(path):
        raise InputError("cannot write to a URL, except for a store: name a local file")
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"{path} already exists: choose another name, or pass --overwrite "
            "(overwrite=True in Python)"
        )
    if not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not os.access(Path(path).parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


@contextmanager
def replacing(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """`staged`, for a file that the user has named."""
    check_output(path, overwrite)
    try:
        with staged(path) as partial:
            yield partial
            check_output(path, overwrite)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def staged(path: str | os.PathLike[str], prefix: str = ".dprox-") -> Iterator[Path]:
    """A temporary name beside `path`. What the block writes there becomes `path` if it succeeds."""
    partial = Path(path).with_name(f"{prefix}{token_hex(8)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
