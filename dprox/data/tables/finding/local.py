"""Which files a user means."""

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from itertools import compress, takewhile
from pathlib import Path

from dprox.data.remote.files import File, RemoteFile
from dprox.data.remote.urls import concurrently, is_url, redact
from dprox.data.tables.finding.formats import KINDS, is_empty, is_parquet, suffix_of
from dprox.data.tables.finding.names import (
    FITTED_IN_PLACE,
    TABLE_LOGS,
    ZARR_METADATA,
    is_hidden,
    is_left_by_a_job,
    is_named_as_table,
    logged_table,
    natural_order,
)
from dprox.data.tables.finding.remote import expand_url, names_tables, refuse_logs_above
from dprox.errors import InputError
from dprox.hints import Location
from dprox.messages import listing

logger = logging.getLogger(__name__)


def needs_conversion(location: str) -> bool:
    """Whether this names raw tables, rather than data that is fitted in place."""
    if is_url(location):
        return names_tables(location)
    path = Path(location)
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in ZARR_METADATA)
        return not is_zarr and suffix_of(path) not in FITTED_IN_PLACE
    if suffix_of(path) in KINDS or path.name.lower().endswith((".csv.zip", ".tsv.zip")):
        return True
    if suffix_of(path) in FITTED_IN_PLACE:
        return False
    return path.exists() or glob.escape(location) != location


def find_files(sources: Location | Sequence[Location]) -> list[File]:
    """The files named by paths, URLs, folders and glob patterns; each once, in order."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    if sources and all(isinstance(source, RemoteFile) for source in sources):
        return list(sources)  # type: ignore[arg-type]  # An earlier call has found them.
    names = [each if isinstance(each, RemoteFile) else _spelled_out(each) for each in sources]
    if len(names) > 1:  # The shell may have expanded a pattern.
        names = [name for name in names if not is_left_by_a_job(Path(str(name)))]
    found = concurrently(_expand, names)
    files = list({_identity(file): file for each in found for file in each}.values())
    if not files:
        raise InputError("No files are named.")
    _refuse_logged_tables([file for file in files if isinstance(file, Path)])
    refuse_logs_above([[file for file in each if isinstance(file, RemoteFile)] for each in found])
    empty = dict.fromkeys(compress(files, concurrently(is_empty, files)))
    if len(empty) == len(files):
        raise InputError(f"{files[0]} is empty.")
    if empty:
        logger.warning("Skipped the empty files %s.", listing([file.name for file in empty]))
    return [file for file in files if file not in empty]


def _spelled_out(source: Location) -> str:
    return os.path.expanduser(source).removeprefix("file://")


def _identity(file: File) -> object:
    if isinstance(file, Path):
        return file.resolve()
    return file.url, file.path, repr(file.filesystem.storage_options)  # which may name the host


def _expand(source: str | RemoteFile) -> Sequence[File]:
    if isinstance(source, RemoteFile):
        return [source]
    files = expand_url(source) if is_url(source) else _expand_path(source)
    if not files:
        raise InputError(f"{redact(source)} holds no tables: no {', '.join(KINDS)} files.")
    return files


def _expand_path(source: str) -> list[Path]:
    paths = [Path(source)] if os.path.exists(source) else _matches(source)
    if not paths:
        raise InputError(f"{source} does not exist.")
    return [file for path in paths for file in (_inside(path) if path.is_dir() else [_file(path)])]


def _matches(pattern: str) -> list[Path]:
    """A wildcard matches no hidden name, unless the pattern spells out its "_" or "."."""
    parts = Path(pattern).parts
    fixed = len(list(takewhile(lambda part: glob.escape(part) == part, parts)))
    paths = [Path(match) for match in glob.glob(pattern, recursive=True)]
    if not any(map(is_hidden, parts[fixed:])):
        paths = [path for path in paths if not any(map(is_hidden, path.parts[fixed:]))]
    return sorted(paths, key=natural_order)


def _file(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} is a link to {os.readlink(path)}, which does not exist.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; a table may be read more than once.")
    return path


def _inside(folder: Path) -> list[Path]:
    return sorted(_walk(folder, set()), key=natural_order)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links. Arrow's discovery would pass over a broken one, and so lose a partition."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=Path.is_symlink):
        if is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, visited)
        elif _is_part(path) or ("=" in path.name and not path.exists()):
            yield _file(path)


def _is_part(path: Path) -> bool:
    """The Parquet files of Hive and Athena have no suffix."""
    return is_named_as_table(path) or (not path.suffix and path.is_file() and is_parquet(path))


def _refuse_logged_tables(files: list[Path]) -> None:
    folders = {Path(os.path.abspath(file)).parent for file in files}
    for folder in folders.union(*(folder.parents for folder in folders)):
        for kind, log in TABLE_LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise logged_table(folder, kind)
