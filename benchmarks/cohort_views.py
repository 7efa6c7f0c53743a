"""What it costs to open a cohort, and to read it through subsets and from pgen files.

python -m benchmarks.cohort_views --scratch DIR [--people 50000] [--variants 8000]
"""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pgenlib

from dprox import open_dataset

BIOBANK = 337_000, 504_000


def write_lists(prefix, people, variants, first=0):
    names = [f"1\trs{first + at}\t0\t{at + 1}\tA\tG\n" for at in range(variants)]
    for suffix in (".bim", ".pvar"):
        Path(f"{prefix}{suffix}").write_text("".join(names))
    for suffix in (".fam", ".psam"):
        Path(f"{prefix}{suffix}").write_text("".join(f"{i} {i} 0 0 1 -9\n" for i in range(people)))


def write_empty_bed(prefix, people, variants, first=0):
    """Its calls are a hole in the file, which takes no disk."""
    write_lists(prefix, people, variants, first)
    with open(f"{prefix}.bed", "wb") as file:
        file.write(b"\x6c\x1b\x01")
        file.truncate(3 + variants * -(-people // 4))


def write_calls(prefix, people, variants):
    write_lists(prefix, people, variants)
    random = np.random.default_rng(0)
    distinct = random.binomial(2, random.uniform(0.05, 0.5, (64, 1)), (64, people)).astype("i1")
    with pgenlib.PgenWriter(f"{prefix}.pgen".encode(), people, variants, False) as writer:
        for at in range(variants):
            writer.append_biallelic(distinct[at % 64])
    codes = np.uint8([3, 2, 0])[np.pad(distinct, [(0, 0), (0, -people % 4)])].reshape(64, -1, 4)
    packed = (codes << np.uint8([0, 2, 4, 6])).sum(axis=2, dtype=np.uint8)
    Path(f"{prefix}.bed").write_bytes(b"\x6c\x1b\x01" + packed[np.arange(variants) % 64].tobytes())


def cpu_seconds(function, *arguments, **options):
    began = time.process_time()
    function(*arguments, **options)
    return time.process_time() - began


def read(source):
    for start, stop in pairwise(source.bounds.tolist()):
        for _ in source.tiles(start, stop, 256):
            pass


def opening(folder, people, variants):
    write_empty_bed(folder / "all", people, variants)
    for number in range(22):
        write_empty_bed(folder / f"chr{number}", people, variants // 22, number * (variants // 22))
    columns = np.random.default_rng(0).normal(size=(people, 13))
    header = " ".join(["IID", "y", *(f"PC{at}" for at in range(1, 13))])
    table, traits = np.column_stack([np.arange(people), columns]), folder / "traits.txt"
    np.savetxt(traits, table, ["%d", *["%.5f"] * 13], header=header, comments="")
    roles = {"target": f"{traits}:y", "covariates": f"{traits}:PC1-PC12"}
    for name, files, options in [
        ("one file", "all.bed", {}),
        ("22 files", "chr*.bed", {}),
        ("22 files, a trait and 12 covariates", "chr*.bed", roles),
    ]:
        seconds = cpu_seconds(open_dataset, str(folder / files), **options)
        print(f"open {people:,} x {variants:,}, {name}: {seconds:.2f} CPU s")


def reading(folder, people, variants):
    write_calls(folder / "calls", people, variants)
    most = np.random.default_rng(0).random(people) < 0.8
    for suffix in ("bed", "pgen"):
        for name, keep in [("everyone", None), ("four in five", most)]:
            source = open_dataset(folder / f"calls.{suffix}", keep=keep).matrix
            seconds = min(cpu_seconds(read, source) for _ in range(2))
            print(f"read {suffix}, {name}: {people * variants / seconds / 1e9:.1f}e9 calls a CPU s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", required=True)
    parser.add_argument("--people", type=int, default=50_000)
    parser.add_argument("--variants", type=int, default=8000)
    parser.add_argument("--opened", type=int, nargs=2, default=BIOBANK, metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        reading(Path(folder), arguments.people, arguments.variants)
        opening(Path(folder), *arguments.opened)


if __name__ == "__main__":
    main()
