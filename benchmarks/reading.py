"""How fast each source yields its tiles, against the nearest thing that does no more than read.

python -m benchmarks.reading --scratch DIR [--megabytes 2048] [--threads 2] [CASE ...]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import zarr
from bed_reader import open_bed, to_bed

from benchmarks.measuring import bare_read, evict, timed
from dprox.data.layout import spans
from dprox.data.opening import open_matrix
from dprox.engine.plan import CACHED_TILE_BYTES

COLUMNS, CHUNK_ROWS, SAMPLES = 2048, 4096, 20_000


def in_threads(source, threads, read):
    """Call `read(block, next block or None)`, with a run of neighbouring blocks for each thread."""

    def run(share):
        for block, following in pairwise([*share.tolist(), None]):
            read(block, following)

    shares = np.array_split(list(pairwise(source.bounds)), threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, shares))


def tile_lines(source):
    return max(8, CACHED_TILE_BYTES * int(source.bounds[-1]) // source.nbytes)


def read_tiles(source, threads):
    def read(block, following):
        if following:
            source.prefetch(*following)
        for _ in source.tiles(*block, tile_lines(source)):
            pass

    in_threads(source, threads, read)


def read_with(read_lines, source, threads, lines):
    def read(block, _):
        for start, stop in spans(*block, lines):
            read_lines(start, stop)

    in_threads(source, threads, read)


def random_floats(nbytes):
    rows = nbytes // (4 * COLUMNS * CHUNK_ROWS) * CHUNK_ROWS
    return np.random.default_rng(0).random((rows, COLUMNS), np.float32)


def uncompressed(path, nbytes, threads):
    values = random_floats(nbytes)
    zarr.create_array(path, data=values, chunks=(CHUNK_ROWS, COLUMNS), compressors=None)
    return open_matrix(path), "bare read", lambda: bare_read(path, threads)


def zstd(path, nbytes, threads):
    array = zarr.create_array(path, data=random_floats(nbytes), chunks=(CHUNK_ROWS, COLUMNS))
    source = open_matrix(path)
    return source, "zarr", lambda: read_with(lambda a, b: array[a:b], source, threads, CHUNK_ROWS)


def fortran(path, nbytes, threads):
    X = random_floats(nbytes).reshape(COLUMNS, -1).T
    source = open_matrix(X)
    lines = tile_lines(source)
    return source, "NumPy", lambda: read_with(lambda a, b: X[a:b].copy(), source, threads, lines)


def plink(path, nbytes, threads, missing=0.0):
    """`nbytes` counts calls. bed-reader leaves the missing ones as they are."""
    rng = np.random.default_rng(0)
    panel = rng.integers(0, 3, (200, SAMPLES), np.int8)
    panel[rng.random(panel.shape) < missing] = -127
    to_bed(path / "set.bed", np.tile(panel, (nbytes // panel.size, 1)).T)
    source, bed = open_matrix(path / "set.bed"), open_bed(path / "set.bed", num_threads=1)
    dtype = "float32" if missing else "int8"

    def read(start, stop):
        bed.read(np.s_[:, start:stop], dtype, order="F")

    return source, "bed-reader", lambda: read_with(read, source, threads, tile_lines(source))


def plink_missing(path, nbytes, threads):
    return plink(path, nbytes, threads, missing=0.01)


CASES = {case.__name__: case for case in (uncompressed, zstd, fortran, plink, plink_missing)}


def best_seconds(calls, before):
    """The calls take turns, so that they meet the same machine."""
    rounds = [[(before(), timed(call)[0])[1] for call in calls] for _ in range(3)]
    return np.min(rounds, axis=0)


def report(name, path, nbytes, threads):
    source, rival, read_rival = CASES[name](path, nbytes, threads)
    calls = (lambda: read_tiles(source, threads), read_rival)
    states = {"cached": lambda: None} | ({} if source.resident else {"cold": lambda: evict(path)})
    for state, before in states.items():
        ours, theirs = best_seconds(calls, before)
        rate = np.prod(source.shape) / 1e9 / ours
        print(f"| {name} | {state} | {rate:.2f} | {rival} | {ours / theirs:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"among {', '.join(CASES)}")
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| Source | Files | 10^9 values/s | Against | Time ratio |\n|---|---|---|---|---|")
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            report(name, Path(folder), options.megabytes << 20, options.threads)


if __name__ == "__main__":
    main()
