"""Conversion, and passes over three stores, on a local S3 server, with a delay on each request.

    python -m benchmarks.object_store [--files N] [--rows N] [--delay MS] [--workers N]

Needs SeaweedFS's `weed`. A proxy adds the delay, and takes some of the same cores, so the runs
without a delay are made both through it and directly. Each figure is the best of its repeats.
"""

import argparse
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from scipy.sparse import csr_array

from benchmarks.measuring import timed
from benchmarks.s3_server import ENDPOINT, Proxy, s3_server
from dprox.cli.clusters import connect
from dprox.conversion import convert
from dprox.data.store.writing import write_store
from dprox.datasets import open_dataset
from dprox.engine.execution.executors import open_executor

COLUMNS, REPEATS = 100, 2
TABLES, STORE = "s3://bucket/tables", "s3://bucket/store.zarr"
# Stores of the same size, whose blocks each have many chunks
SPARSE, SMALL_CHUNKS = "s3://bucket/sparse.zarr", "s3://bucket/small-chunks.zarr"
MEASURED = ("conversion", "pass", "sparse pass", "pass of 1 MB chunks")


class Correlation:
    """The least that a pass can compute, so that the time is that of reading."""

    def start(self):
        return 0.0

    def add(self, total, block):
        y, done = block.vectors()["target"].astype(np.float32), 0
        for tile in block.tiles(8192):
            total = total + y[done : (done := done + tile.shape[0])] @ tile.as_matrix()
        return total

    def merge(self, earlier, later):
        return earlier + later


def upload_tables(files, rows):
    values = np.random.default_rng(0).standard_normal((COLUMNS + 1, rows), np.float32)
    content = pa.BufferOutputStream()
    table = pa.table(list(values), names=["y", *map(str, range(COLUMNS))])
    pq.write_table(table, content, use_dictionary=False)
    content = content.getvalue().to_pybytes()
    for part in range(files):
        fsspec.filesystem("s3").pipe_file(f"{TABLES}/part-{part}.parquet", content)


def upload_stores(files, rows):
    X = np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32)
    write_store(SPARSE, [(csr_array(X[:, ::2]), X[:, 0])] * files)  # 8 bytes for each entry
    root = zarr.open_group(SMALL_CHUNKS, mode="w")
    layout = {"chunks": (2**20 // X[0].nbytes, COLUMNS), "compressors": None, "dtype": X.dtype}
    matrix = root.create_array("X", shape=(files * rows, COLUMNS), **layout)
    for start in range(0, files * rows, rows):
        matrix[start : start + rows] = X
    root.create_array("y", data=np.tile(X[:, 0], files), chunks=(2**18,))


def time_a_pass(store):
    with closing(open_executor(open_dataset(store), None)) as executor:
        return min(timed(lambda: executor.run(Correlation()))[0] for _ in range(REPEATS + 1))


def measure(endpoint, workers):
    """In a new process, whose S3 clients have only ever known this endpoint."""
    os.environ[ENDPOINT] = endpoint
    conversions = []
    with connect(workers):
        for _ in range(REPEATS):
            if fsspec.filesystem("s3").exists(STORE):
                fsspec.filesystem("s3").rm(STORE, recursive=True)
            conversions.append(timed(lambda: convert(TABLES, STORE, "y"))[0])
    return np.array([min(conversions), *map(time_a_pass, (STORE, SPARSE, SMALL_CHUNKS))])


def measure_apart(endpoint, workers):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, endpoint, workers).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--rows", type=int, default=80_000, help="of each file")
    parser.add_argument("--delay", type=int, default=50, metavar="MS")
    parser.add_argument("--workers", type=int, help="convert on so many processes")
    options = parser.parse_args()
    nbytes = options.files * options.rows * COLUMNS * 4
    with TemporaryDirectory(prefix="dprox-s3-") as folder:
        # The server frees the space of removed stores only much later.
        if shutil.disk_usage(folder).free < (needed := (4 + 3 * REPEATS) * nbytes):
            parser.error(f"{folder} needs {needed / 1e9:.0f} GB")
        with s3_server(Path(folder), volume_megabytes=max(needed // 2**24, 16)) as variables:
            upload_tables(options.files, options.rows)
            upload_stores(options.files, options.rows)
            seconds = {"direct": measure_apart(variables[ENDPOINT], options.workers)}
            for delay in (0, options.delay):
                with Proxy(variables[ENDPOINT], delay / 1000) as proxy:
                    seconds[f"proxy, {delay} ms"] = measure_apart(proxy.endpoint, options.workers)
    print(f"{f'{nbytes / 1e9:.2f} GB':<32}" + "".join(f"{name:>22}" for name in MEASURED))
    for name, each in seconds.items():
        print(f"{name:<32}" + "".join(f"{s:>8.2f} s{nbytes / s / 1e6:>7.0f} MB/s" for s in each))
    *undelayed, last = seconds
    for name in undelayed:
        shares = seconds[name] / seconds[last]
        print(f"{f'delayed / {name}':<32}" + "".join(f"{share:>22.0%}" for share in shares))


if __name__ == "__main__":
    main()
