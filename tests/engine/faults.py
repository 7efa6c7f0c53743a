"""A store to fit, an independent check of the answer, and ways to make things go wrong."""

import os
import resource
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from dprox.data.source import Source
from dprox.data.store import write_store
from dprox.data.store.reading import open_store
from dprox.engine.execution.cluster.plugin import plugin_of

ALPHA = 0.05
BLOCKS = 12


def make_problem(seed=0, rows=4800, columns=600):
    """Correlated columns, and more of them than one working set takes."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    return X, X[:, ::40] @ random.normal(size=columns // 40) + random.normal(size=rows) + 3


def write_problem(path, X, y):
    return write_store(path, [(X, y)], chunk_bytes=X.nbytes // BLOCKS)


def relative_gap(X, y, coef, intercept, alpha=ALPHA):
    """The Lasso's duality gap over the objective of the intercept alone, in plain NumPy."""
    residual = y - X @ coef - intercept
    primal = residual @ residual / (2 * len(y)) + alpha * np.abs(coef).sum()
    dual = residual - residual.mean()
    dual *= min(1, alpha * len(y) / np.abs(X.T @ dual).max())
    return (primal - (dual @ y - dual @ dual / 2) / len(y)) / (y.var() / 2)


class Trapped(Source):
    """Logs which process reads each block, and calls `trap(folder, start)` before it does."""

    def __init__(self, source, folder, trap):
        vars(self).update({name: getattr(source, name) for name in ("shape", "dtype", "nbytes")})
        self.bounds = np.linspace(0, source.shape[0], BLOCKS + 1).astype(int)
        self.source, self.folder, self.trap = source, Path(folder), trap

    def tiles(self, start, stop, size):
        self.trap(self.folder, start)
        with open(self.folder / "readers", "a") as log:
            log.write(f"{os.getpid()}\n")
        return self.source.tiles(start, stop, size)

    def take(self, lines):
        return self.source.take(lines)

    def describe(self):
        return self.source.describe()

    def fingerprint(self):
        return self.source.fingerprint()


def trapped(store, folder, trap=lambda folder, start: None):
    dataset = open_store(str(store))
    return replace(dataset, matrix=Trapped(dataset.matrix, folder, trap))


def readers(folder):
    return [int(line) for line in (folder / "readers").read_text().split()]


def once(action):
    """A trap that goes off once, in the first process to read the block in the middle."""

    def trap(folder, start):
        if start == 2000:
            with suppress(FileExistsError):
                with open(folder / "victim", "x") as note:
                    note.write(str(os.getpid()))
                action()

    return trap


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


@contextmanager
def full_disk(room):
    """The kernel cuts short, and then refuses, any write that takes a file beyond this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def scratch_sizes(folder):
    """Of the nameless files that this process has open in the folder."""
    sizes = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # another thread closed it
            name = os.readlink(descriptor)
            if name.startswith(os.path.realpath(folder)) and name.endswith("(deleted)"):
                sizes.append(descriptor.stat().st_size)
    return sizes


def open_fits(dask_worker):
    return len(plugin_of(dask_worker).fits)


def holdings(dask_worker):
    """The fits, running tasks and scratch files that this worker has."""
    scratch = scratch_sizes(dask_worker.local_directory)
    return open_fits(dask_worker) + dask_worker.state.executing_count + len(scratch)


def is_clean(client):
    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return tasks == 0 and not any(client.run(holdings).values())


def eventually(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)


def peak_memory():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def resume(process_id):
    psutil.Process(process_id).resume()


def is_running(process_id):
    return psutil.Process(process_id).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
