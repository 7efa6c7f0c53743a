"""Peak memory on a cluster at default settings.

    python -m benchmarks.cluster_memory workers   # data ten times the workers' limits: 10 GB
    python -m benchmarks.cluster_memory driver    # cross-validation on 10M and 100M rows: 3 GB

The driver is a process of its own, apart from the scheduler. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import dprox
from dprox.data.store import write_store

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
WORKER_LIMIT = 500 * 10**6


def peak_megabytes():
    return round(
        int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1.024e-3
    )


def repeated_store(path, rows, columns):
    """One batch of 40 MB, over and over: memory does not depend on the values."""
    random = np.random.default_rng(0)
    X = random.standard_normal((10**7 // columns, columns), np.float32)
    y = X[:, :3].sum(axis=1) + random.standard_normal(len(X))
    return write_store(path, [(X, y)] * (rows // len(X)))


def workers(folder, scale):
    store = repeated_store(folder / "store", int(scale * 10 * 2 * WORKER_LIMIT / 4000), 1000)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=WORKER_LIMIT, **LOOPBACK)
    with cluster, Client(cluster) as client:
        original = client.nthreads()
        models = {
            "auto": dprox.Lasso(alpha=0.1),
            "fista": dprox.Lasso(alpha=0.1, solver="fista", tol=1e-3),
            "cv": dprox.LassoCV(alphas=20, eps=0.03),
        }
        for name, model in models.items():
            began = time.perf_counter()
            model.fit(store)
            events = [event for log in client.get_events().values() for _, event in log]
            yield {
                "fit": name,
                "converged": model.result_.converged,
                "passes": model.n_passes_,
                "seconds": round(time.perf_counter() - began, 1),
                "peak_mb": sorted(client.run(peak_megabytes).values()),
                "pauses": sum("paused" in str(event) for event in events),
                "same_workers": client.nthreads() == original,
            }


def driver(folder, scale):
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        for rows in (int(scale * 10**7), int(scale * 10**8)):
            store = repeated_store(folder / str(rows), rows, 4)
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                "--fit",
                store,
                cluster.scheduler_address,
            ]
            yield {"rows": rows, **json.loads(subprocess.check_output(command))}


def fit(store, scheduler):
    with Client(scheduler):
        model = dprox.LassoCV(cv=5).fit(store)
    return {"converged": model.result_.converged, "driver_peak_mb": peak_megabytes()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="?", choices=["workers", "driver"], default="driver")
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of rows")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fit:
        return print(json.dumps(fit(*arguments.fit)))
    with tempfile.TemporaryDirectory(prefix="dprox-memory-") as folder:
        measure = {"workers": workers, "driver": driver}[arguments.what]
        for result in measure(Path(folder), arguments.scale):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
