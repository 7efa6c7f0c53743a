"""ISTA against FISTA on a 200 x 1,000 Lasso with 30 non-zeros. Writes ista_vs_fista.png."""

import matplotlib.pyplot as plt
import numpy as np

import dprox

rng = np.random.default_rng(0)
A = rng.normal(size=(200, 1000))
truth = np.zeros(1000)
truth[rng.choice(1000, 30, replace=False)] = rng.normal(size=30)
b = A @ truth + 0.1 * rng.normal(size=200)


def least_squares(x):
    residual = A @ x - b
    return residual @ residual / 400, A.T @ residual / 200


def solve(**options):
    penalty = dprox.penalties.L1(0.02)
    return dprox.minimize(least_squares, np.zeros(1000), penalty, lower_bound=0, **options)


runs = {
    "ISTA, 0.95/L": solve(method="ista", step="power"),
    "FISTA, 0.95/L, no restart": solve(step="power", restart="none"),
    "FISTA, 0.95/L": solve(step="power"),
    "FISTA, backtracking": solve(),
}
optimum = solve(tol=1e-12).objective
for name, run in runs.items():
    near = next(r.iteration for r in run.history if r.objective - optimum <= 1e-6 * optimum)
    print(f"{name:26} within 1e-6 after {near:4} iterations, certified after {run.n_iter:4}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
dprox.plots.convergence(runs, ax=left)
dprox.plots.step_sizes({"FISTA, backtracking": runs["FISTA, backtracking"]}, ax=right)
figure.savefig("ista_vs_fista.png")
