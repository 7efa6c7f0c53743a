"""Sparse logistic regression finds 10 features among 8,000. Writes feature_selection.png."""

import matplotlib.pyplot as plt
import numpy as np

import dprox

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 8000))
y = X[:, :10] @ np.tile([2.0, -2.0], 5) + rng.logistic(size=500) > 0

model = dprox.SparseLogisticRegressionCV(alphas=20, eps=0.05, cv=3, one_standard_error=True)
model.fit(X, y)
strongest = np.sort(np.argsort(-np.abs(model.coef_[0]))[:10])
print(f"alpha {model.alpha_:.3f} keeps {np.count_nonzero(model.coef_)} features")
print("the ten strongest:", strongest)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
dprox.plots.coefficient_path(model.path_, ax=left)
dprox.plots.validation_curve(model.curve_, ax=right)
figure.savefig("feature_selection.png")
