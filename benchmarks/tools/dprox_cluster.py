"""dprox on a LocalCluster with a worker per core, started outside the timing."""

from dataclasses import replace
from functools import cache

from distributed import Client

from benchmarks.problem import CORES, Problem, Solution
from benchmarks.tools import dprox_api


@cache
def local_client() -> Client:
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=CORES, threads_per_worker=1, **addresses)


def load(problem: Problem, variant: str) -> dprox_api.Data:
    local_client()
    return dprox_api.load(problem, variant)


def solve(data: dprox_api.Data, problem: Problem, tol: None) -> Solution:
    share = problem.memory and problem.memory // CORES  # `memory` is per process
    return dprox_api.solve(data, replace(problem, memory=share), tol)
