"""Subgradient step schedules on |x| + 0.1 x^2 and on an SVM. Writes step_schedules.png."""

import matplotlib.pyplot as plt
import numpy as np

import dprox
from dprox import steps

SCHEDULES = {
    "constant": steps.Constant(0.07),
    "1/sqrt(k)": steps.Diminishing(1.0),
    "1/k": steps.Diminishing(1.0, power=1),
    "Polyak, target": steps.Polyak(),
    "staged": steps.Staged(1.0, 1e-3),
    "plateau": steps.Plateau(1.0),
    "backtracking": steps.LineSearch(1.0),
}
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 20))
y = 1.0 * (X @ rng.normal(size=20) + rng.normal(size=200) > 0)


def kink(x):
    return np.sum(np.abs(x) + 0.1 * x**2), np.sign(x) + 0.2 * x


def hinge(x):
    values, slopes = dprox.losses.Hinge().value_and_derivative(y, X @ x)
    return values.mean(), X.T @ slopes / len(y)


def compare(fun, x0, penalty=None):
    options = {"method": "subgradient", "lower_bound": 0, "tol": 0, "max_iter": 1000}
    return {n: dprox.minimize(fun, x0, penalty, step=s, **options) for n, s in SCHEDULES.items()}


on_kink = compare(kink, [3.0])
on_svm = compare(hinge, np.zeros(20), dprox.penalties.Ridge(0.05))
for name in SCHEDULES:
    print(f"{name:15} error {on_kink[name].objective:.1e}, SVM gap {on_svm[name].gap:.1e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
dprox.plots.convergence(on_kink, optimum=0, ax=left).set_title("|x| + 0.1 x^2")
dprox.plots.convergence(on_svm, ax=right).set_title("linear SVM")
figure.savefig("step_schedules.png")
