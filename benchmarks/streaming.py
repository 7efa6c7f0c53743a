"""What one iteration of streaming FISTA costs, as ratios from one run."""

import argparse
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from warnings import simplefilter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import dprox
from benchmarks.cases import Case
from benchmarks.measuring import PeakMemory, bare_read, evict, stored_bytes, timed
from benchmarks.problem import CORES, Problem, Solution, read_matrix
from benchmarks.runs import Worker
from benchmarks.tools.dprox_cluster import local_client
from benchmarks.workloads import add_scratch_options, open_scratch
from dprox.data.store import write_store

ITERATIONS = 8
TINY_CHUNKS = 512


def stream(X: Any, y: Any, alpha: float, iterations: int, **options: Any) -> Any:
    return dprox.Lasso(alpha, solver="fista", max_iter=iterations, **options).fit(X, y)


def iteration_seconds(history: list) -> float:
    """The mean over the later iterations, rejected steps included."""
    records = [record for record in history if record.iteration > 0]
    first, last = records[0], records[-1]
    return (last.seconds - first.seconds) / (last.iteration - first.iteration)


def from_disk(case: Case, options: argparse.Namespace) -> None:
    """The store is ten times the budget, and leaves the page cache after every iteration."""
    problem = case.problem("one", "store")
    store = Path(problem.matrix)
    budget, reads = stored_bytes(store) // 10, []
    for _ in range(3):
        evict(store)
        reads.append(timed(lambda: bare_read(store, CORES))[0])
    peak = PeakMemory()
    model = stream(
        store, None, problem.alphas[0], ITERATIONS, memory=budget, verbose=lambda _: evict(store)
    )
    seconds, read = iteration_seconds(model.result_.history), float(np.median(reads))
    print(f"cold iteration {seconds:.3f} s, cold bare read {read:.3f} s: {seconds / read:.2f}x")
    _print_memory("threads", peak, budget)


def from_memory(case: Case, options: argparse.Namespace) -> None:
    problem = case.problem("one", "memory")
    X, y = read_matrix(problem.matrix), problem.target()
    x = np.ones(X.shape[1], np.float32)
    products = float(np.median([timed(lambda: (X @ x) @ X)[0] for _ in range(7)]))
    result = stream(X, y, problem.alphas[0], 1_000).result_
    seconds = iteration_seconds(result.history)
    print(f"cached iteration {seconds:.3f} s, NumPy {products:.3f} s: {seconds / products:.2f}x")
    print(
        f"{result.n_passes} passes for {result.n_iter} iterations ({result.status.value}): "
        f"{result.n_passes / result.n_iter:.2f} each"
    )


def beside_dask_glm(case: Case, options: argparse.Namespace) -> None:
    """dask-glm runs until its objective settles to 1%; dprox is timed to the same objective."""
    problem = case.problem("one", "memory")
    seconds, solution = _run_dask_glm(problem, options.peers)
    verdict = case.verdict(solution, points=1)
    X, y = read_matrix(problem.matrix), problem.target()
    result = stream(X, y, problem.alphas[0], 100).result_
    wanted = verdict["objective"] * result.null_objective
    own = next(r.seconds for r in result.history if r.iteration and r.objective <= wanted)
    print(
        f"dask-glm {seconds:.1f} s to a relative gap of {verdict['gap']:.2g}, "
        f"dprox {own:.2f} s to the same objective: {seconds / own:.0f}x"
    )


def _run_dask_glm(problem: Problem, python: str) -> tuple[float, Solution]:
    with TemporaryDirectory() as folder, closing(Worker(python, "dask_glm_peer")) as worker:
        worker.load(problem, "")
        answer = worker.solve(problem, 1e-2, 3_600, Path(folder, "solution"))
        return answer["seconds"], Solution.load(Path(folder, "solution"))


def on_cluster(case: Case, options: argparse.Namespace) -> None:
    """The fixed cost is that of an iteration on many chunks with almost nothing in them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((4 * TINY_CHUNKS, 64)).cumsum(axis=1)
    with local_client(), TemporaryDirectory() as folder:
        tiny = write_store(Path(folder, "tiny"), [(X, X[:, 0])], chunk_bytes=X[:4].nbytes)
        seconds = iteration_seconds(stream(tiny, None, 1e-3, 100, tol=0).result_.history)
        print(f"fixed cost on {CORES} workers, {TINY_CHUNKS} chunks: {1000 * seconds:.1f} ms")
        _warm_up(case)
        problem = case.problem("one", "store")
        budget, peak = stored_bytes(Path(problem.matrix)) // 10, PeakMemory()
        stream(problem.matrix, None, problem.alphas[0], 3, memory=budget)
        _print_memory("workers", peak, budget)


def _print_memory(where: str, peak: PeakMemory, budget: int) -> None:
    most = max(peak.per_process())
    print(f"largest growth of a process, on {where}: {most / 1e6:.0f} of {budget / 1e6:.0f} MB")


def _warm_up(case: Case) -> None:
    problem = replace(case, scratch=replace(case.scratch, scale=0.004)).problem("one", "store")
    stream(problem.matrix, None, problem.alphas[0], 3)


PARTS: dict[str, Callable[[Case, argparse.Namespace], None]] = {
    "disk": from_disk,
    "memory": from_memory,
    "dask-glm": beside_dask_glm,
    "cluster": on_cluster,  # last, since Dask's nanny changes this process's environment
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scratch_options(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--peers", help="the Python that has dask-glm")
    options = parser.parse_args()
    if "dask-glm" in options.parts and not options.peers:
        parser.error("the dask-glm part needs --peers")
    simplefilter("ignore", ConvergenceWarning)  # most runs are cut short on purpose
    case = Case("tall", open_scratch(options))
    _warm_up(case)
    for part in options.parts:
        PARTS[part](case, options)


if __name__ == "__main__":
    main()
