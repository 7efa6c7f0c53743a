"""Which files a user means."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from dprox.data.tables.base import listing, tidy
from dprox.data.tables.formats import KINDS, is_empty, is_parquet, suffix_of
from dprox.errors import InputError

logger = logging.getLogger(__name__)

Location: TypeAlias = str | os.PathLike[str]

_FITTED_IN_PLACE = (".zip", ".zarr", ".vcz", ".npz", ".bed", ".bim", ".fam")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_COMPRESSED = (".zip", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".snappy", ".deflate")
# These formats keep superseded files, and only their logs say which rows are live.
_TABLE_LOGS = {
    "a Delta Lake": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/[v0-9]*.metadata.json",
}


def needs_conversion(location: str) -> bool:
    """Whether this names raw tables, rather than data that is fitted in place."""
    path = Path(location)
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in _ZARR_METADATA)
        return not is_zarr and suffix_of(path) not in _FITTED_IN_PLACE
    if suffix_of(path) in KINDS or path.name.lower().endswith((".csv.zip", ".tsv.zip")):
        return True
    if "://" in location or suffix_of(path) in _FITTED_IN_PLACE:
        return False
    return path.exists() or glob.escape(location) != location


def find_files(sources: Location | Sequence[Location]) -> list[Path]:
    """The files named by paths, folders and glob patterns; each once, in order."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    names = [os.path.expanduser(source) for source in sources]
    if len(names) > 1:  # The shell may have expanded a pattern.
        names = [name for name in names if not _is_left_by_a_job(Path(name))]
    files = list({file.resolve(): file for name in names for file in _expand(name)}.values())
    if not files:
        raise InputError("No files are named.")
    _refuse_logged_tables(files)
    empty = dict.fromkeys(filter(is_empty, files))
    if len(empty) == len(files):
        raise InputError(f"{files[0]} is empty.")
    if empty:
        logger.warning("Skipped the empty files %s.", listing([file.name for file in empty]))
    return [file for file in files if file not in empty]


def partitions(path: Path) -> dict[str, str]:
    """The folders above a file that are named key=value, as Spark and Arrow write them."""
    pairs = (folder.split("=") for folder in Path(os.path.abspath(path)).parent.parts)
    named = {tidy(unquote(pair[0])): unquote(pair[1]) for pair in pairs if len(pair) == 2}
    return {key: "" if value in _NULL_FOLDERS else value for key, value in named.items()}


def _is_hidden(name: str) -> bool:
    """Spark's and Arrow's rule for bookkeeping. A partition's key may start with "_"."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_left_by_a_job(path: Path) -> bool:
    marker = path.name.startswith(("_SUCCESS", "_started_", "_committed_"))
    return marker or path.name in ("_metadata", "_common_metadata") or "_temporary" in path.parts


def _expand(source: str) -> list[Path]:
    if "://" in source:
        raise InputError(f"Tables are read from local files only. Download {source} first.")
    paths = [Path(source)] if os.path.exists(source) else _matches(source)
    if not paths:
        raise InputError(f"{source} does not exist.")
    files = [file for path in paths for file in (_inside(path) if path.is_dir() else [_file(path)])]
    if not files:
        raise InputError(f"{source} holds no tables: no {', '.join(KINDS)} files.")
    return files


def _matches(pattern: str) -> list[Path]:
    """A wildcard matches no hidden name, unless the pattern spells out its "_" or "."."""
    parts = Path(pattern).parts
    fixed = len(list(takewhile(lambda part: glob.escape(part) == part, parts)))
    paths = [Path(match) for match in glob.glob(pattern, recursive=True)]
    if not any(map(_is_hidden, parts[fixed:])):
        paths = [path for path in paths if not any(map(_is_hidden, path.parts[fixed:]))]
    return sorted(paths, key=_natural_order)


def _file(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} is a link to {os.readlink(path)}, which does not exist.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; a table may be read more than once.")
    return path


def _inside(folder: Path) -> list[Path]:
    return sorted(_walk(folder, set()), key=_natural_order)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links. Arrow's discovery would pass over a broken one, and so lose a partition."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=Path.is_symlink):
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, visited)
        elif _is_part(path) or ("=" in path.name and not path.exists()):
            yield _file(path)


def _is_part(path: Path) -> bool:
    """Parts in an unsupported compression count, so that they are refused and not left out.

    So do the Parquet files of Hive and Athena, which have no suffix.
    """
    unpacked = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    return suffix_of(unpacked) in KINDS or (not path.suffix and path.is_file() and is_parquet(path))


def _refuse_logged_tables(files: list[Path]) -> None:
    folders = {Path(os.path.abspath(file)).parent for file in files}
    for folder in folders.union(*(folder.parents for folder in folders)):
        for name, log in _TABLE_LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise InputError(
                    f"{folder} is {name} table, which is not supported: its files still hold "
                    "deleted and replaced rows. Export the table to a plain Parquet folder."
                )


def _natural_order(path: Path) -> str:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
