"""A Lasso on a 200 MB Zarr array, with a memory budget of 64 MB."""

import tempfile

import numpy as np
import zarr

import dprox

rng = np.random.default_rng(0)
truth = np.zeros(500)
truth[[3, 70, 411]] = 2, -1, 0.5

with tempfile.TemporaryDirectory() as folder:
    X = zarr.create_array(
        folder, shape=(100_000, 500), chunks=(2_000, 500), dtype="f4", compressors=None
    )
    y = rng.normal(size=100_000)
    for start in range(0, 100_000, 2_000):
        X[start : start + 2_000] = rows = rng.standard_normal((2_000, 500), dtype="f4")
        y[start : start + 2_000] += rows @ truth

    model = dprox.Lasso(alpha=0.05, memory="64MB").fit(X, y)

print("selected columns:", np.flatnonzero(model.coef_))
print(f"duality gap {model.dual_gap_:.1e} after {model.n_passes_} passes over the data")
