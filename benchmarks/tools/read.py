"""A bare read of a store's files: the least time that a pass can take."""

from pathlib import Path

from benchmarks.measuring import bare_read
from benchmarks.problem import CORES, Problem


def load(problem: Problem, variant: str) -> Path:
    return Path(problem.matrix)


def solve(store: Path, problem: Problem, tol: None) -> None:
    bare_read(store, CORES)
