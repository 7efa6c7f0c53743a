"""What the names of files and folders say, on a disk or at a URL."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from dprox.data.remote.files import File, RemoteFile
from dprox.data.tables.finding.formats import KINDS, suffix_of
from dprox.data.text import tidy
from dprox.errors import InputError

_PLINK = (".bed", ".bim", ".fam", ".pgen", ".pvar", ".psam")
FITTED_IN_PLACE = (".zip", ".zarr", ".vcz", ".npz", ".h5ad", *_PLINK)
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
# These formats keep superseded files, and only their logs say which rows are live.
TABLE_LOGS = {
    "a Delta Lake": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/[v0-9]*.metadata.json",
}
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_COMPRESSED = (".zip", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".snappy", ".deflate")


def partitions(path: File) -> dict[str, str]:
    """The folders above a file that are named key=value, as Spark and Arrow write them."""
    parts = path.parts if isinstance(path, RemoteFile) else Path(os.path.abspath(path)).parts
    pairs = (folder.split("=") for folder in parts[:-1])
    named = {tidy(unquote(pair[0])): unquote(pair[1]) for pair in pairs if len(pair) == 2}
    return {key: "" if value in _NULL_FOLDERS else value for key, value in named.items()}


def is_hidden(name: str) -> bool:
    """Spark's and Arrow's rule for bookkeeping. A partition's key may start with "_"."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_left_by_a_job(path: Path) -> bool:
    marker = path.name.startswith(("_SUCCESS", "_started_", "_committed_"))
    return marker or path.name in ("_metadata", "_common_metadata") or "_temporary" in path.parts


def is_named_as_table(path: Path) -> bool:
    """Parts in an unsupported compression count, so that they are refused and not left out."""
    return suffix_of(path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path) in KINDS


def natural_order(path: File) -> str:
    """Puts part-2 before part-10."""
    name = "/".join(path.parts) if isinstance(path, RemoteFile) else str(path)
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def logged_table(folder: object, kind: str) -> InputError:
    return InputError(
        f"{folder} is {kind} table, which is not supported: its files still hold "
        "deleted and replaced rows. Export the table to a plain Parquet folder."
    )
