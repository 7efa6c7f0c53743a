"""Which files a URL means. The rules are those for a local path; see `local`.

Folders are listed a level at a time. fsspec's `find` and `glob` pass over a folder whose listing
fails, and would so lose a partition.
"""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from dprox.data.remote.files import RemoteFile, details, entries
from dprox.data.remote.urls import concurrently, is_http, open_filesystem, redact, without_query
from dprox.data.tables.finding.formats import KINDS, is_parquet, suffix_of
from dprox.data.tables.finding.names import (
    FITTED_IN_PLACE,
    TABLE_LOGS,
    ZARR_METADATA,
    is_hidden,
    is_named_as_table,
    logged_table,
    natural_order,
)
from dprox.errors import InputError


class _Entry(NamedTuple):
    path: str
    is_folder: bool
    listed: dict[str, Any]

    @property
    def name(self) -> str:
        name = self.path.rpartition("/")[2]
        return unquote(name) if is_http(self.path) else name


def names_tables(url: str) -> bool:
    """Whether the URL is that of raw tables. Its name decides if it can, and else what is there."""
    plain = without_query(url)
    if (suffix := suffix_of(Path(plain))) in KINDS or suffix in FITTED_IN_PLACE:
        return suffix in KINDS
    if plain != url:  # No store can be read from below a query.
        return True
    filesystem, path = open_filesystem(url)
    paths = [f"{path.rstrip('/')}/{name}" for name in ZARR_METADATA]
    try:
        is_zarr = any(concurrently(partial(details, filesystem), paths))
        return not is_zarr and (_has_wildcard(path) or details(filesystem, path) is not None)
    except InputError:  # Without the right to list, an absent key is refused. Zarr may still open.
        return False


def expand_url(url: str) -> list[RemoteFile]:
    """The file at a URL, or the tables in its folder, or those that match its pattern."""
    filesystem, path = open_filesystem(url)
    named = _entry(filesystem, path)
    matches = [named] if named else _matches(filesystem, path) if _has_wildcard(path) else []
    if not matches:
        raise InputError(f"{redact(url)} does not exist.")
    inside = _descendants(filesystem, [each for each in matches if each.is_folder])
    files = [_file(filesystem, each) for each in matches if not each.is_folder]
    files += filter(None, concurrently(partial(_part, filesystem), inside))
    return sorted(concurrently(_with_size, files), key=natural_order)


def refuse_logs_above(expansions: Sequence[Sequence[RemoteFile]]) -> None:
    """Looks in the folders that hold all of a URL's files; `_children` has seen the others."""
    folders: dict[str, Any] = {}
    for files in expansions:
        if files and not is_http(files[0].path):
            paths = [file.path.split("/")[:-1] for file in files]
            first, last = min(paths), max(paths)
            shared = (first[:at] for at in range(1, len(first) + 1) if first[:at] == last[:at])
            folders |= {"/".join(parts): files[0].filesystem for parts in shared}
    places = [(folders[folder], folder, kind) for folder in folders for kind in TABLE_LOGS]
    concurrently(lambda place: _refuse_log_if_visible(*place), places)


def _refuse_log_if_visible(filesystem: Any, folder: str, kind: str) -> None:
    try:
        found = details(filesystem, f"{folder}/{TABLE_LOGS[kind].partition('/')[0]}")
    except InputError:  # The user's rights may end below this folder.
        return
    if found:
        _refuse_log(filesystem, folder, kind)


def _refuse_log(filesystem: Any, folder: str, kind: str) -> None:
    """The folder is known to hold the first part of the log's path."""
    name, _, pattern = TABLE_LOGS[kind].partition("/")
    inside = entries(filesystem, f"{folder}/{name}") if pattern else []
    if not pattern or any(fnmatchcase(Path(each["name"]).name, pattern) for each in inside):
        raise logged_table(redact(filesystem.unstrip_protocol(folder)), kind)


def _has_wildcard(path: str) -> bool:
    """The brackets of an IPv6 address are none."""
    inside = without_query(path).split("/", 3)[-1] if is_http(path) else path
    return glob.escape(inside) != inside


def _entry(filesystem: Any, path: str) -> _Entry | None:
    if (found := details(filesystem, path)) is None:
        return None
    is_index = is_http(path) and found.get("mimetype") == "text/html"
    is_folder = is_index or found["type"] == "directory"
    return _Entry(path.rstrip("/") if is_folder else path, is_folder, found)


def _children(filesystem: Any, folder: _Entry) -> list[_Entry]:
    # A web server's index also links to its parents, and to itself in other orders.
    prefix, children = f"{folder.path}/", {}
    for each in entries(filesystem, prefix if is_http(prefix) else folder.path):
        path = each["name"].rstrip("/")
        name = path.removeprefix(prefix)
        if path.startswith(prefix) and "/" not in name and without_query(path) == path:
            children[name] = _Entry(path, each["type"] == "directory", each)
    for kind, log in TABLE_LOGS.items():
        if log.partition("/")[0] in children:
            _refuse_log(filesystem, folder.path, kind)
    return list(children.values())


def _all_children(filesystem: Any, parents: list[_Entry]) -> list[_Entry]:
    folders = [each for each in parents if each.is_folder]
    listings = concurrently(partial(_children, filesystem), folders)
    return [child for children in listings for child in children]


def _descendants(filesystem: Any, level: list[_Entry]) -> list[_Entry]:
    found = []
    while level := [each for each in _all_children(filesystem, level) if not is_hidden(each.name)]:
        found += level
    return found


def _matches(filesystem: Any, pattern: str) -> list[_Entry]:
    """A wildcard matches no hidden name, unless the pattern spells out its "_" or "."."""
    parts = pattern.rstrip("/").split("/")
    fixed = next(at for at in range(len(parts)) if _has_wildcard("/".join(parts[: at + 1])))
    level = [_Entry("/".join(parts[:fixed]), is_folder=True, listed={})]
    for part in parts[fixed:]:
        if part == "**":
            level += [each for each in _descendants(filesystem, level) if each.is_folder]
            continue
        named = (each for each in _all_children(filesystem, level) if fnmatchcase(each.name, part))
        level = [each for each in named if is_hidden(part) or not is_hidden(each.name)]
    return level


def _file(filesystem: Any, entry: _Entry) -> RemoteFile:
    return RemoteFile(filesystem, entry.path, entry.listed)


def _part(filesystem: Any, entry: _Entry) -> RemoteFile | None:
    """The Parquet files of Hive and Athena have no suffix."""
    if entry.is_folder:
        return None
    file, name = _file(filesystem, entry), Path(entry.name)
    return file if is_named_as_table(name) or (not name.suffix and is_parquet(file)) else None


def _with_size(file: RemoteFile) -> RemoteFile:
    """A web server's index gives no sizes."""
    if file.size is not None:
        return file
    return RemoteFile(file.filesystem, file.path, details(file.filesystem, file.path) or {})
