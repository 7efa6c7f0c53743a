"""A check in float32 overstates gradients, which may cost a pass but no tighter solves."""

import numpy as np
from designs import correlated, largest_alpha, model_gap

import dprox
from dprox.solvers.inner.columns import LocalColumns
from dprox.solvers.path import check
from dprox.tiles.dense import DenseTile


def test_an_overstated_score_of_a_held_column_does_not_tighten_the_solves(monkeypatch):
    X, y = correlated(800, 4_000, support=150, seed=2)
    tols, solve = [], LocalColumns.solve
    monkeypatch.setattr(
        LocalColumns, "solve", lambda *given: tols.append(given[1].tol) or solve(*given)
    )
    monkeypatch.setattr(check, "_rough_will_do", lambda *given: True)
    monkeypatch.setattr(DenseTile, "single_rounding", 0.004)
    model = dprox.Lasso(0.03 * largest_alpha(X, y), memory="3MB").fit(np.asfortranarray(X), y)
    assert min(tols) == 0.5e-6
    assert model_gap(X, y, model) <= 1e-6
