"""A matrix of rank 3, completed from 35% of its entries. Writes matrix_completion.png."""

import matplotlib.pyplot as plt
import numpy as np

import dprox

rng = np.random.default_rng(0)
truth = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 80))
seen = rng.random(truth.shape) < 0.35


def misfit(matrix):
    residual = seen * (matrix - truth)
    return np.sum(residual**2) / 2, residual


result = dprox.minimize(misfit, np.zeros_like(truth), dprox.penalties.Nuclear(0.1), lower_bound=0)
error = np.linalg.norm((result.x - truth)[~seen]) / np.linalg.norm(truth[~seen])
print("leading singular values:", np.linalg.svdvals(result.x)[:5].round(2))
print(f"relative error {error:.1e} on the unseen entries")

figure, axes = plt.subplots(1, 3, figsize=(9, 2.6), layout="constrained")
pictures = {"seen": np.where(seen, truth, np.nan), "completed": result.x, "truth": truth}
for ax, (title, matrix) in zip(axes, pictures.items(), strict=True):
    ax.imshow(matrix, cmap="coolwarm", vmin=-4, vmax=4)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("matrix_completion.png")
