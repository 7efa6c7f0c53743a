"""What kind of table a file holds, and opening it as text."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dprox.data.remote.files import START_BYTES, File, RemoteFile
from dprox.errors import InputError

KINDS = {
    ".csv": "text",
    ".tsv": "text",
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".npy": "npy",
}
# Only to name the format in the refusal.
_UNSUPPORTED = {
    "an Excel workbook": ".xlsx .xlsm .xlsb .xls",
    "an OpenDocument spreadsheet": ".ods",
    "a zip archive": ".zip",
    "an archive": ".tar .tgz .7z .rar",
    "compressed with bzip2": ".bz2",
    "compressed with xz": ".xz",
    "compressed with Zstandard, LZ4, Snappy or Deflate": ".zst .zstd .lz4 .snappy .deflate",
    "a JSON file": ".json .jsonl .ndjson",
    "an Arrow (Feather), ORC or Avro file": ".arrow .feather .ipc .orc .avro",
    "an HDF5 or NetCDF file": ".h5 .hdf5 .h5ad .loom .nc",
    "a database": ".sqlite .duckdb",
    "a Python pickle": ".pkl .pickle .joblib",
    "a file of R, Stata, SPSS, SAS or MATLAB": ".rds .rda .rdata .dta .sav .sas7bdat .xpt .mat",
    "a Matrix Market or ARFF file": ".mtx .arff",
    "a VCF or BGEN file": ".vcf .bcf .bgen",
}
_SMALL_BYTES = 4096
_PARQUET = b"PAR1\x15"
_LIBSVM_LINE = re.compile(r"\s*[-+\d.eE,]+\s+(qid:\d+\s+)?\d+:[-+\d.eE]+(\s|$)")


def suffix_of(path: File) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: File) -> bool:
    return _start(path).startswith(b"\x1f\x8b")


def is_parquet(path: File) -> bool:
    return _start(path).startswith(_PARQUET)


def kind_of(path: File) -> str:
    """One of the values of `KINDS`. LIBSVM files and Hive's parts have no telling suffix."""
    start, suffix = _start(path), suffix_of(path)
    if start.startswith(_PARQUET):
        return "parquet"
    for name, suffixes in _UNSUPPORTED.items():
        if suffix in suffixes.split():
            raise _unsupported(path, name)
    if KINDS.get(suffix, "text") == "text" and b"\0\0" in start and not is_gzipped(path):
        raise _not_text(path)
    if suffix in KINDS:
        return KINDS[suffix]
    with open_text(path) as file:
        lines = file.read(2**16).splitlines()[:20]
    return "libsvm" if any(map(_LIBSVM_LINE.match, lines)) else "text"


def is_empty(path: File) -> bool:
    """Whether a file has not even columns, as a job may write for a part without rows."""
    size = path.size if isinstance(path, RemoteFile) else path.stat().st_size
    if size is None or size > _SMALL_BYTES:
        return False
    if isinstance(path, RemoteFile):
        path = path.fetched()
    if _start(path).startswith(b"PAR1"):
        import pyarrow.parquet as pq

        with suppress(OSError, ValueError):  # Reading it as a table will report the damage.
            return bool(pq.read_metadata(os.fspath(path)).num_columns == 0)
    with open_bytes(path) as file:
        return file.read().removeprefix(b"\xef\xbb\xbf").strip() in (b"", b'""')


@contextmanager
def open_bytes(path: File) -> Iterator[Any]:
    """The content, unpacked. A gzip file's checksum is verified once it is read to its end."""
    try:
        with gzip.open(path) if is_gzipped(path) else open(path, "rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}.") from None


@contextmanager
def open_text(path: File, newline: str | None = "") -> Iterator[IO[str]]:
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig", newline=newline) as text:
            yield text
    except UnicodeDecodeError:
        raise _not_text(path) from None


def _start(path: File) -> bytes:
    if isinstance(path, RemoteFile):
        return path.start
    try:
        with open(path, "rb") as file:
            return file.read(START_BYTES)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _not_text(path: File) -> InputError:
    return InputError(
        f"{path} is not UTF-8 text. Another encoding, or a binary file such as a zip archive or "
        "an Excel workbook, is not supported. Save it as 'CSV UTF-8' or as Parquet."
    )


def _unsupported(path: File, what: str) -> InputError:
    return InputError(
        f"{path} is {what}, which is not supported as a table. "
        "Save it as Parquet, or as CSV that is plain or compressed with gzip."
    )
