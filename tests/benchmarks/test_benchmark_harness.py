"""The benchmarks' judge against CVXPY, and the comparison from end to end."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

PROJECT = Path(__file__).parents[2]
ROWS, COLUMNS = 60, 8
LOSSES = {
    "squared": lambda z, Y: cp.sum_squares(z - Y) / 2,
    "logistic": lambda z, Y: cp.sum(cp.logistic(z) - cp.multiply(Y, z)),
    "poisson": lambda z, Y: cp.sum(cp.exp(z) - cp.multiply(Y, z)),
    "multinomial": lambda z, Y: cp.sum(cp.log_sum_exp(z, axis=1)) - cp.sum(cp.multiply(Y, z)),
}


@pytest.fixture
def gap(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    return import_module("benchmarks.gap")


def optimum(X, Y, loss, alpha, l1_ratio, group_size):
    coef, intercept = cp.Variable((COLUMNS, Y.shape[1])), cp.Variable((1, Y.shape[1]))
    norms = sum(cp.norm(coef[j : j + group_size], "fro") for j in range(0, COLUMNS, group_size))
    penalty = l1_ratio * group_size**0.5 * norms + (1 - l1_ratio) * cp.sum_squares(coef) / 2
    fit = LOSSES[loss](X @ coef + np.ones((ROWS, 1)) @ intercept, Y) / ROWS
    cp.Problem(cp.Minimize(fit + alpha * penalty)).solve(cp.CLARABEL, canon_backend="SCIPY")
    return coef.value.reshape(1, -1), intercept.value


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("loss", "l1_ratio", "group_size"),
    [*((loss, 1.0, 1) for loss in LOSSES), ("squared", 0.5, 1), ("squared", 1.0, 2)],
)
def test_gap_vanishes_at_the_optimum_and_bounds_the_error(gap, layout, loss, l1_ratio, group_size):
    random = np.random.default_rng(0)
    X = random.standard_normal((ROWS, COLUMNS)) + 1
    y = np.digitize(X[:, 0] + X[:, 3], [1.5] if loss == "logistic" else [1.5, 3]).astype(float)
    judge = gap.Judge(layout(X), y, loss, l1_ratio, group_size)
    alpha = 0.2 * judge.largest_alpha()
    coef, intercept = optimum(X, judge.Y, loss, alpha, l1_ratio, group_size)

    # The optimum, then a wrong scale, a wrong intercept, and zero.
    coefs = sparse.csr_matrix(np.outer([1, 1.1, 1, 0], coef))
    intercepts = intercept + np.outer([0, 0, 0.3, 0], np.eye(judge.width)[0])
    objectives, gaps = judge.assess(gap.Solution(np.full(4, alpha), coefs, intercepts))

    errors = objectives[1:] - objectives[0]
    assert -1e-12 < gaps[0] < 1e-3
    assert np.all(errors > 1e-4) and np.all(gaps[1:] >= errors)


def test_comparison_certifies_and_reports(tmp_path):
    def run(module, *arguments):
        command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
        return subprocess.run(command, cwd=PROJECT, check=True, capture_output=True).stdout.decode()

    tools = ["--tools", "dprox", "sklearn:float64", "--tols", 1e-8, "--tolerance", "certified"]
    run("compare", "--scratch", tmp_path, "--workloads", "diabetes", "--tasks", "one", *tools)
    results = tmp_path / "results.jsonl"
    own, peer = map(json.loads, results.read_text().splitlines())

    assert max(own["gap"], peer["gap"]) <= 1e-6
    assert own["objective"] == pytest.approx(peer["objective"], abs=1e-6)
    assert "| diabetes, one alpha |" in run("report", results, "--plot", tmp_path / "ratios.png")
