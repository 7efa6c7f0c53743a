"""Seeded fits during which workers and the driver are killed at random.

    python -m benchmarks.soak --fits 100 [--minutes 3]

Besides the faults that come at any moment, a worker is killed inside one of a fit's first solving
tasks, and inside one of the first tasks of a conversion, whose store must be the usual one.
Every fit must end in time, with an answer that NumPy confirms, and leave nothing on the workers.
The scheduler, the workers and each driver are forked from this process once it has loaded the
kernels, so replacing one takes milliseconds. With `--repeatable`, faults come before seeded passes
instead of after seeded delays, so the machine's speed does not matter. Linux only.
"""

import argparse
import asyncio
import logging
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from distributed import Client, Scheduler, Worker
from threadpoolctl import threadpool_limits

import dprox
from benchmarks.gap import Judge
from benchmarks.problem import Solution
from dprox.data.store import write_store
from dprox.data.tables.converting import worker_tasks
from dprox.engine import workers
from dprox.engine.execution.cluster import worker
from dprox.engine.execution.cluster.executor import ClusterExecutor
from dprox.engine.execution.cluster.plugin import plugin_of
from dprox.fit import checkpoint

FORK = multiprocessing.get_context("fork")
WORKERS = 3
HANG_SECONDS = 120
TOL = 1e-6
FAULTS = (
    ["kill a worker"] * 3 + ["kill the driver"] * 3 + ["kill all workers", "interrupt the driver"]
)


@dataclass(frozen=True)
class Case:
    model: str
    solver: str
    form: str

    @classmethod
    def draw(cls, random):
        model = random.choice(["lasso", "path", "cv", "logistic"])
        form = random.choice(["store", "parquet", "sparse store", "numpy", "dask"])
        return cls(str(model), str(random.choice(["auto", "fista"])), str(form))


class Problem:
    def __init__(self, folder):
        random = np.random.default_rng(0)
        self.X = random.normal(size=(3000, 600)) * (random.random((3000, 600)) < 0.5)
        self.y = self.X[:, ::40] @ random.normal(size=15) + random.normal(size=3000) + 1
        self.stores = {
            form: write_store(folder / form, [(X, self.y)], chunk_bytes=2**20)
            for form, X in [("store", self.X), ("sparse store", scipy.sparse.csr_array(self.X))]
        }
        self.stores["parquet"], self.tables = folder / "converted", folder / "tables"

    def prepare_tables(self):
        start(self._write_tables).join()  # apart, since these libraries' threads survive no fork

    def _write_tables(self):
        import pandas

        self.tables.mkdir()
        frame = pandas.DataFrame(self.X).add_prefix("x").assign(y=self.y)
        for top in range(0, len(frame), 750):
            frame[top : top + 750].to_parquet(self.tables / f"{top:04}.parquet", index=False)
        self.convert(self.stores["parquet"])

    def convert(self, store):
        """Into this store, unless an earlier driver has finished it. It must be the usual one."""
        if store.exists():
            try:
                dprox.open_dataset(store)
            except dprox.InputError:  # a killed driver left it, and it must not pass for a store
                shutil.rmtree(store)
        if not store.exists():
            dprox.convert(self.tables, store, "y")
        assert contents(store) == contents(self.stores["parquet"]), "the store differs"
        return store

    def fit(self, case, store=None, **options):
        """Alphas, coefficients, intercepts, and the validation errors if there are any."""
        X = store or self.stores.get(case.form, self.X)
        X = da.from_array(X, chunks=(250, 300)) * 1 if case.form == "dask" else X
        y = None if case.form in self.stores else self.y
        options |= {"solver": case.solver, "tol": TOL, "memory": "12MB"}
        if case.model == "path":
            path = dprox.path(X, y, alphas=4, eps=0.05, **options)
            coefs = [path.coef(k) for k in range(4)]
            return {"alphas": path.alphas, "coefs": coefs, "intercepts": path.intercepts, "cv": []}
        if case.model == "logistic":
            model = dprox.SparseLogisticRegression(alpha=0.02, **options).fit(X, self.y > 1)
        elif case.model == "cv":
            model = dprox.LassoCV(alphas=2, eps=0.1, cv=2, **options).fit(X, y)
        else:
            model = dprox.Lasso(alpha=0.05, **options).fit(X, y)
        point = {"coefs": [model.coef_.ravel()], "intercepts": np.ravel(model.intercept_)}
        return {"alphas": [model.alpha_], **point, "cv": getattr(model, "mse_path_", [])}

    def is_right(self, case, answer, undisturbed):
        judge = (
            Judge(self.X, self.y > 1, "logistic")
            if case.model == "logistic"
            else Judge(self.X, self.y)
        )
        gap = worst_gap(judge, answer["alphas"], answer["coefs"], answer["intercepts"])
        same = [np.allclose(answer[key], undisturbed[key], rtol=1e-3) for key in ("alphas", "cv")]
        return gap <= 2 * TOL and all(same)  # this dual point is not the solver's own


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder): file.read_bytes() for file in files}


def worst_gap(judge, alphas, coefs, intercepts):
    solution = Solution(
        alphas, scipy.sparse.csr_array(np.array(coefs)), np.reshape(intercepts, (-1, 1))
    )
    return float(judge.assess(solution)[1].max())


class Cluster:
    def __init__(self, folder, workers=WORKERS):
        self.folder, self.file = folder, str(folder / "scheduler.json")
        loopback = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        self.scheduler = start(serve, Scheduler, scheduler_file=self.file, **loopback)
        while not (os.path.exists(self.file) and os.path.getsize(self.file)):
            time.sleep(0.05)
        self.workers = [self._start_worker() for _ in range(workers)]

    def replace_workers(self, indices):
        for index in indices:
            end(self.workers[index])
        for index in indices:
            self.workers[index] = self._start_worker()

    def outlast(self, driver):
        """Wait for the driver's end, and replace the workers that die meanwhile."""
        deadline = time.monotonic() + HANG_SECONDS
        while driver.is_alive() and time.monotonic() < deadline:
            driver.join(0.05)
            self.replace_workers([at for at, one in enumerate(self.workers) if not one.is_alive()])

    def close(self):
        for process in [*self.workers, self.scheduler]:
            end(process)

    def _start_worker(self):
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        options = {"nthreads": 1, "local_directory": str(self.folder), "memory_limit": "2GB"}
        return start(serve, Worker, scheduler_file=self.file, **options, **loopback)


def start(target, *arguments, **options):
    process = FORK.Process(target=target, args=arguments, kwargs=options, daemon=True)
    process.start()
    return process


def end(process):
    process.kill()
    process.join()


def serve(kind, **options):
    logging.getLogger("distributed").setLevel(logging.CRITICAL)

    async def until_closed():
        async with kind(**options) as server:
            await server.finished()

    asyncio.run(until_closed())


class Trap:
    """Kills a worker inside a task, once one of these functions has done its work."""

    def __init__(self, *functions):
        """Each is an owner and a name. Workers that are forked later have the trap."""
        self.countdown, self.kills = FORK.RawValue("i"), FORK.RawValue("i")
        for owner, name in functions:
            setattr(owner, name, self._trapped(getattr(owner, name)))

    def _trapped(self, function):
        @wraps(function)
        def trapped(*arguments):
            result = function(*arguments)
            self.countdown.value -= 1
            if self.countdown.value == 0:
                self.kills.value += 1
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return trapped


class FreePace:
    """Lets the driver run for a random time."""

    def install(self):
        pass

    def advance(self, driver, random, case):
        time.sleep(random.uniform(0.05, 0.6 if case.solver == "auto" else 1.2))

    def release(self):
        pass


class CountedPace:
    """Lets the driver make a random number of passes, and holds it before the next."""

    def __init__(self):
        self.allowed, self.wanted = FORK.RawValue("d"), FORK.RawValue("d")  # a kill leaves no lock

    def install(self):
        run = ClusterExecutor.run

        def paced(*arguments):
            self.wanted.value += 1
            while self.wanted.value > self.allowed.value:
                time.sleep(0.01)
            return run(*arguments)

        ClusterExecutor.run, checkpoint.TIME_SHARE = paced, math.inf

    def advance(self, driver, random, case):
        self.allowed.value += random.integers(2, 6 if case.solver == "auto" else 25)
        deadline = time.monotonic() + HANG_SECONDS
        while self.wanted.value <= self.allowed.value and driver.is_alive():
            assert time.monotonic() < deadline, "the driver hung"
            time.sleep(0.01)

    def release(self):
        self.allowed.value = math.inf


def drive(cluster, problem, case, folder, pace):
    """Fit and write the answer, then see that no earlier driver left anything behind either."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
        pace.install()
        workers.REMOTE_FROM = 0  # these problems are too small to be solved on workers otherwise
        with Client(scheduler_file=cluster.file) as client:
            store = problem.convert(folder.with_suffix(".zarr")) if case.form == "parquet" else None
            answer = problem.fit(case, store, checkpoint=folder)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            np.savez(folder / "partial.npz", **answer)
            os.replace(folder / "partial.npz", folder / "answer.npz")
            while any(client.run(fits_held, on_error="ignore").values()):
                time.sleep(0.1)
    except KeyboardInterrupt:
        sys.exit(130)


def fits_held(dask_worker):
    return len(plugin_of(dask_worker).fits)


def disturbed_fit(cluster, problem, case, random, folder, faults, pace):
    """The answer, or what went wrong."""
    driver = start(drive, cluster, problem, case, folder, pace)
    for fault in random.choice(FAULTS, random.integers(1, 5)):
        pace.advance(driver, random, case)
        if (folder / "answer.npz").exists() or not driver.is_alive():
            break
        faults[str(fault)] += 1
        if "worker" in fault:
            cluster.replace_workers(
                range(WORKERS) if "all" in fault else [random.integers(WORKERS)]
            )
            continue
        os.kill(driver.pid, signal.SIGKILL if "kill" in fault else signal.SIGINT)
        driver.join(HANG_SECONDS)
        if driver.is_alive():
            end(driver)
            return "an interrupted driver hung"
        driver = start(drive, cluster, problem, case, folder, pace)
    pace.release()
    cluster.outlast(driver)
    if driver.exitcode != 0:
        problem = "hung" if driver.is_alive() else f"failed with status {driver.exitcode}"
        end(driver)
        return f"the driver {problem}"
    return dict(np.load(folder / "answer.npz"))


def soak(seeds, folder, new_pace, minutes):
    problem, faults, verdicts = Problem(folder), Counter(), []
    randoms = {seed: np.random.default_rng(seed) for seed in seeds}
    cases = {seed: Case.draw(random) for seed, random in randoms.items()}
    if any(case.form == "parquet" for case in cases.values()):
        problem.prepare_tables()
    with dask.config.set(scheduler="synchronous"):  # a pool of threads would not survive a fork
        undisturbed = {case: problem.fit(case) for case in dict.fromkeys(cases.values())}
    traps = {
        "kill a solving worker": Trap((worker, "call")),
        "kill a converting worker": Trap(
            (worker_tasks.RunReader, "inspect"), (worker_tasks.RunWriter, "write")
        ),
    }
    cluster, deadline = Cluster(folder), time.monotonic() + 60 * minutes
    try:
        for seed, case in cases.items():
            if time.monotonic() > deadline:
                break
            for trap, tasks in zip(traps.values(), (2, 8), strict=True):
                trap.countdown.value = randoms[seed].integers(1, tasks + 1)
            began, place = time.perf_counter(), folder / f"seed-{seed}"
            answer = disturbed_fit(cluster, problem, case, randoms[seed], place, faults, new_pace())
            if not isinstance(answer, str):
                answer = "right" if problem.is_right(case, answer, undisturbed[case]) else "WRONG"
            verdicts.append(answer == "right")
            print(
                f"seed {seed}: {case}: {answer} in {time.perf_counter() - began:.1f} s", flush=True
            )
    finally:
        cluster.close()
    faults.update({name: trap.kills.value for name, trap in traps.items()})
    print(f"{sum(verdicts)} of {len(verdicts)} right, after these faults: {dict(faults)}")
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no fit after these")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--repeatable", action="store_true")
    arguments = parser.parse_args()
    pace = CountedPace if arguments.repeatable else FreePace
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # the "dask" form embeds its data
    warnings.filterwarnings("ignore", "The validation error is still")  # the grids are short
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.fits)
    with tempfile.TemporaryDirectory(prefix="dprox-soak-") as folder, threadpool_limits(1):
        return 0 if soak(seeds, Path(folder), pace, arguments.minutes) else 1


if __name__ == "__main__":
    sys.exit(main())
