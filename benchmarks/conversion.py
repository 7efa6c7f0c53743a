"""Conversion beside the reader's own scan plus a bare write, at one size and at ten times it.

    python -m benchmarks.conversion [--rows N] [--scratch DIR] [FORMAT ...]

The scan is DuckDB's for CSV and Parquet, with its own type detection, scikit-learn's for LIBSVM,
and a plain read for .npy. Files are in the page cache, which leaves conversion no disk to hide
behind. Each conversion runs in a new process; memory is its peak above its size at rest.
"""

import argparse
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.datasets import load_svmlight_file

from benchmarks.measuring import PeakMemory, bare_read, files_of, timed
from dprox.conversion import convert

COLUMNS, PIECE_ROWS, BLOCK_BYTES = 100, 20_000, 2**22
FILES = {
    "csv": "numbers.csv",
    "csv-text": "mixed.csv",
    "parquet": "numbers.parquet",
    "libsvm": "sparse.libsvm",
    "npy": "numbers.npy",
}


def piece(with_text):
    random = np.random.default_rng(0)
    values = random.standard_normal((COLUMNS, PIECE_ROWS), np.float32)
    columns = {str(i): column for i, column in enumerate(values)}
    for i in range(COLUMNS - 5 * with_text, COLUMNS):
        columns[str(i)] = random.choice([f"level {k}" for k in range(8)], PIECE_ROWS)
    return pa.table(columns)


def libsvm_piece():
    random = np.random.default_rng(0)
    indices = random.integers(1, 2000, (PIECE_ROWS, 50)).cumsum(axis=1)
    return "".join(
        "1 " + " ".join(f"{i}:{i % 997 / 997:.5f}" for i in row) + "\n" for row in indices.tolist()
    )


def generate(path, pieces):
    table = piece(with_text=path.stem == "mixed")
    if path.suffix == ".libsvm":
        path.write_text(libsvm_piece() * pieces)
    elif path.suffix == ".npy":
        np.save(path, np.tile(np.column_stack(table.columns), (pieces, 1)))
    else:
        kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
        with kind(path, table.schema) as writer:
            for _ in range(pieces):
                writer.write_table(table)


def scan(path):
    if path.suffix == ".libsvm":
        load_svmlight_file(path)
    elif path.suffix == ".npy":
        bare_read(path, threads=1)
    else:
        with duckdb.connect() as connection:
            read = connection.read_parquet if path.suffix == ".parquet" else connection.read_csv
            for _ in read(str(path)).to_arrow_reader(8192):
                pass


def write(path, size):
    block = np.random.default_rng(0).bytes(BLOCK_BYTES)
    with path.open("wb", buffering=0) as file:
        for start in range(0, size, BLOCK_BYTES):
            file.write(block[: size - start])


def measure(path, repeats):
    """The best of `repeats` times for each of conversion, scan and write, and the peak memory."""
    store, copy = path.with_suffix(".zarr"), path.with_suffix(".bin")
    memory, peak, times = PeakMemory(), None, []
    for _ in range(repeats):
        converting, _ = timed(partial(convert, path, store, "0"))
        peak = peak or memory.per_process()[0]
        size = sum(min(f.stat().st_size, f.stat().st_blocks * 512) for f in files_of(store))
        shutil.rmtree(store)
        scanning, writing = timed(partial(scan, path))[0], timed(partial(write, copy, size))[0]
        times.append((converting, scanning, writing))
        copy.unlink()
    return *np.min(times, axis=0), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FILES))
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller file")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scratch")
    arguments = parser.parse_args()
    print("| Format | Rows | File, MB | Convert, s | Scan, s | Write, s | Ratio | Memory, MB |")
    print("|---" * 8 + "|")
    for name in arguments.formats or FILES:
        for pieces in np.array([1, 10]) * max(1, arguments.rows // PIECE_ROWS):
            with (
                tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch,
                ProcessPoolExecutor(1, get_context("spawn")) as pool,
            ):
                generate(path := Path(scratch, FILES[name]), pieces)
                ours, read, written, peak = pool.submit(measure, path, arguments.repeats).result()
                print(
                    f"| {name} | {pieces * PIECE_ROWS:,} | {path.stat().st_size / 1e6:.0f} "
                    f"| {ours:.2f} | {read:.2f} | {written:.2f} | {ours / (read + written):.2f} "
                    f"| {peak / 1e6:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
