"""What a streaming pass sends over the network, as the rows grow and the workers multiply.

    python -m benchmarks.traffic --workers 32

Starts the workers on loopback, unless given a scheduler. Bytes are the kernel's own counts for
this process's connections to the scheduler (`ss`, so Linux only). Prints one JSON object.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from distributed import Client

import dprox
from benchmarks.gap import Judge
from benchmarks.soak import Cluster, worst_gap
from dprox.data.store import write_store
from dprox.data.store.reading import open_store

COLUMNS = 2000
ROWS = (4_000, 40_000)
ALPHA = 0.2


def make_problem(path, rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, COLUMNS), np.float32)
    y = X[:, ::200].sum(axis=1) + random.standard_normal(rows)
    store = open_store(str(write_store(path, [(X, y)])))
    store.matrix.bounds = np.linspace(0, rows, 65).astype(int)  # as many blocks as 2 GB would have
    return X, y, store


def socket_bytes():
    """Sent and received so far over this process's open connections."""
    listing = subprocess.check_output(["ss", "-HOtnip"], text=True)
    own = "\n".join(line for line in listing.splitlines() if f"pid={os.getpid()}," in line)
    return [sum(map(int, re.findall(rf"bytes_{way}:(\d+)", own))) for way in ("acked", "received")]


def measure(X, y, store):
    marks = []

    def mark(record):
        arrived = time.perf_counter()
        marks.append((record.passes, *socket_bytes(), arrived, time.perf_counter()))

    streamed = dprox.Lasso(alpha=ALPHA, solver="fista", verbose=mark).fit(store)
    passes, sent, received, arrived, left = np.transpose(marks)
    count = np.diff(passes)
    fits = {"fista": streamed, "auto": dprox.Lasso(alpha=ALPHA).fit(store)}
    gaps = {
        name: worst_gap(Judge(X, y), [ALPHA], [fit.coef_], fit.intercept_)
        for name, fit in fits.items()
    }
    return {
        "rows": len(y),
        "relative_gaps": gaps,
        "driver_sends_per_pass": int(np.median(np.diff(sent) / count)),
        "driver_receives_per_pass": int(np.median(np.diff(received) / count)),
        "ms_per_pass": round(1e3 * np.median((arrived[1:] - left[:-1]) / count), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dprox-traffic-")))
        problems = [make_problem(folder / str(rows), rows) for rows in ROWS]
        where = {"address": arguments.scheduler}
        if arguments.scheduler is None:
            for solver in ("auto", "fista"):  # forked workers then have the kernels loaded
                dprox.Lasso(alpha=ALPHA, solver=solver).fit(problems[0][2])
            cluster = Cluster(folder, arguments.workers)
            stack.callback(cluster.close)
            where = {"scheduler_file": cluster.file}
        client = stack.enter_context(Client(**where, timeout=120))
        client.wait_for_workers(arguments.workers, timeout=120)
        runs = [measure(*problem) for problem in problems]
    json.dump(
        {"workers": arguments.workers, "gradient_bytes": 8 * COLUMNS, "runs": runs}, sys.stdout
    )


if __name__ == "__main__":
    main()
