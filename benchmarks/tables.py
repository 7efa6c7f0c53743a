"""Raw tables: the time to predict one row, and how time and memory grow with the rows.

python -m benchmarks.tables [latency] [growth] [--rows N]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet

import dprox
from benchmarks import clicks

PIECE_ROWS, MEMORY = 100_000, "200MB"


def customers(rows, seed=0):
    """20 columns: 13 numbers, 4 of text with 3 to 2,000 levels, a category, a boolean, a date."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 13)).round(3)).add_prefix("x")
    for levels in (3, 50, 300, 2000):
        table[f"text{levels}"] = np.char.add("level ", random.integers(0, levels, rows).astype(str))
    table["plan"] = pd.Categorical(random.choice(["basic", "plus", "pro"], rows))
    table["abroad"] = random.random(rows) < 0.1
    table["joined"] = pd.to_datetime(random.integers(18_000, 20_000, rows), unit="D")
    margin = table.x0 - table.x1 + 2 * table.abroad + (table.text3 == "level 1") - 2
    return table.assign(y=random.logistic(size=rows) < margin)


def latency():
    """The median of 300 calls of `predict_proba`, each on another row."""
    mixed, many = customers(20_000), next(clicks.tables(200_000, 100_000)).to_pandas()
    print("| Table | Features | Frame | One row, ms |\n|---|---|---|---|")
    for name, table in ("customers", mixed), ("clicks", many):
        model = dprox.SparseLogisticRegression().fit(table, "y")
        frames = {"pandas": table[:300], "Polars": pl.from_pandas(table[:300])}
        if name == "customers":
            frames["pandas, dates as text"] = table[:300].astype({"joined": str})
        for library, frame in frames.items():
            seconds = []
            for row in [frame[at : at + 1] for at in range(300)]:
                began = time.perf_counter()
                model.predict_proba(row)
                seconds.append(time.perf_counter() - began)
            print(
                f"| {name} | {model.n_features_in_:,} | {library} | {1e3 * median(seconds):.2f} |"
            )


def growth(rows):
    """Each size in a process of its own, from Parquet, with one alpha and a budget of 200 MB."""
    _measured(rows // 10)  # so that no later process compiles a kernel
    print(f"| Rows | Encode, s | Fit, s | Score, s | At the start, MB | Peak, MB |\n{'|---' * 6}|")
    for count in (rows // 10, rows):
        print(f"| {count:,} | {' | '.join(f'{each:.1f}' for each in _measured(count))} |")


def _measured(rows):
    with TemporaryDirectory() as folder:
        path = Path(folder, "customers.parquet")
        _write(path, rows)
        command = [sys.executable, "-m", "benchmarks.tables", "--measure", str(path)]
        return json.loads(subprocess.check_output(command))


def _peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _write(path, rows):
    pieces = (
        pa.Table.from_pandas(customers(min(PIECE_ROWS, rows - start), start))
        for start in range(0, rows, PIECE_ROWS)
    )
    first = next(pieces)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece)


def _measure(path):
    model = dprox.SparseLogisticRegression(1e-3, memory=MEMORY)
    model.fit(customers(20_000), "y")  # loads the compiled kernels
    start, times = _peak_megabytes(), [time.perf_counter()]
    dataset = dprox.open_dataset(path, target="y", memory=MEMORY)
    times.append(time.perf_counter())
    model.fit(dataset)
    times.append(time.perf_counter())
    model.score(path)
    times.append(time.perf_counter())
    print(json.dumps([*np.diff(times).tolist(), start, _peak_megabytes()]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["latency", "growth"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        _measure(arguments.measure)
    else:
        if "latency" in arguments.parts:
            latency()
        if "growth" in arguments.parts:
            growth(arguments.rows)
