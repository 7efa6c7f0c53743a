"""Which files a user means, and what kind they are."""

import glob
import gzip
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import unquote

from dprox.data.tables.base import tidy
from dprox.errors import InputError

Location: TypeAlias = str | os.PathLike[str]

_KINDS = {
    ".csv": "text",
    ".tsv": "text",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".npy": "npy",
}
_FITTED_IN_PLACE = (".zip", ".zarr", ".vcz", ".npz", ".bed", ".bim", ".fam")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_LIBSVM_LINE = re.compile(r"\s*[-+\d.eE,]+\s+(qid:\d+\s+)?\d+:[-+\d.eE]+(\s|$)")


def needs_conversion(location: str) -> bool:
    """Whether this names raw tables, rather than data that is fitted in place."""
    path = Path(location)
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in _ZARR_METADATA)
        return not is_zarr and _suffix(path) not in _FITTED_IN_PLACE
    if _suffix(path) in _KINDS:
        return True
    if "://" in location or _suffix(path) in _FITTED_IN_PLACE:
        return False
    return path.exists() or glob.escape(location) != location


def find_files(sources: Location | Sequence[Location]) -> list[Path]:
    """The files named by paths, folders and glob patterns; each once, in order."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    files = {file.resolve(): file for source in sources for file in _expand(os.fspath(source))}
    if not files:
        raise InputError("No files are named.")
    return list(files.values())


def kind_of(path: Path) -> str:
    """One of the values of `_KINDS`. LIBSVM files often have no telling suffix."""
    if _suffix(path) in _KINDS:
        return _KINDS[_suffix(path)]
    with open_text(path) as file:
        lines = file.read(2**16).splitlines()[:20]
    return "libsvm" if any(map(_LIBSVM_LINE.match, lines)) else "text"


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    try:
        opener = gzip.open if is_gzipped(path) else open
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def partitions(path: Path) -> dict[str, str]:
    """The folders above a file that are named key=value, as Spark and Arrow write them."""
    pairs = (folder.split("=") for folder in Path(os.path.abspath(path)).parent.parts)
    named = {tidy(unquote(pair[0])): unquote(pair[1]) for pair in pairs if len(pair) == 2}
    return {key: "" if value in _NULL_FOLDERS else value for key, value in named.items()}


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _expand(source: str) -> list[Path]:
    if "://" in source:
        raise InputError(f"Tables are read from local files only. Download {source} first.")
    matches = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    if not matches:
        raise InputError(f"{source} does not exist.")
    paths = sorted(map(Path, matches), key=_natural_order)
    return [file for path in paths for file in (_inside(path) if path.is_dir() else [_file(path)])]


def _file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; a table may be read more than once.")
    return path


def _inside(folder: Path) -> list[Path]:
    """Names that start with "." or "_" are the bookkeeping of Spark and others."""
    files = [
        path
        for path in folder.rglob("*")
        if _suffix(path) in _KINDS
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} holds no tables: no {', '.join(_KINDS)} files.")
    return sorted(files, key=_natural_order)


def _natural_order(path: Path) -> str:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
