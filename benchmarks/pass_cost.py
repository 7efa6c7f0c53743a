"""The fixed cost of a pass, whatever the size of the data.

    python -m benchmarks.pass_cost --workers 2 8 32

For each number of workers, times the gradient pass of `dprox scale` on almost no data. Then times
opening, running and closing the thread executor on one block. Linux only.
"""

import argparse
import json
import tempfile
import timeit
from contextlib import closing
from pathlib import Path

import numpy as np
from distributed import Client

import dprox
from benchmarks.soak import Cluster
from dprox.data.opening import open_dataset
from dprox.engine.execution.executors import open_executor
from dprox.engine.scaling import COLUMNS, generated, time_pass


class Nothing:
    def start(self):
        return 0

    def add(self, total, block):
        return total


def cluster_milliseconds(count, folder):
    with closing(Cluster(folder, count)) as cluster, Client(scheduler_file=cluster.file) as client:
        client.wait_for_workers(count, timeout=120)
        dataset = generated(4 * COLUMNS * 16 * count, count)
        timing = time_pass(client, dataset, sorted(client.nthreads()), None)
    return round(1e3 * timing.seconds, 1)


def thread_microseconds():
    dataset = open_dataset(np.ones((10, 10)))
    with closing(open_executor(dataset, None)) as executor:
        steps = {
            "open_and_close": lambda: open_executor(dataset, None).close(),
            "run": lambda: executor.run(Nothing()),
        }
        return {name: round(1e3 * timeit.timeit(step, number=1000)) for name, step in steps.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 32])
    counts = parser.parse_args().workers
    X = np.random.default_rng(0).standard_normal((100, COLUMNS), np.float32)
    dprox.Lasso(alpha=0.2, solver="fista").fit(X, X[:, 0])  # forked workers inherit the kernels
    print(json.dumps({"threads_us": thread_microseconds()}), flush=True)
    for count in counts:
        with tempfile.TemporaryDirectory(prefix="dprox-cost-") as folder:
            milliseconds = cluster_milliseconds(count, Path(folder))
        print(json.dumps({"workers": count, "ms_per_pass": milliseconds}), flush=True)


if __name__ == "__main__":
    main()
