"""`dprox fit` on a store. Its time and memory include starting Python."""

import json
import resource
import subprocess
import sys

import numpy as np

from benchmarks.problem import Problem, Solution


def load(problem: Problem, variant: str) -> str:
    return problem.matrix


def solve(store: str, problem: Problem, tol: None) -> Solution:
    command = [sys.executable, "-m", "dprox", "fit", store, "--json", "--no-standardize"]
    command += ["--alpha", str(problem.alphas[0]), "--loss", problem.loss]
    command += ["--memory", str(problem.memory)] if problem.memory else []
    fit = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    coefs = np.zeros((1, fit["n_features"]))
    for name, value in fit["coef"].items():
        coefs[0, int(name.removeprefix("x"))] = value
    return Solution(problem.alphas, coefs, fit["intercept"], fit["n_passes"])


def peak_memory() -> int:
    """Of the largest command so far."""
    return 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
