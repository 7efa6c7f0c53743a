"""Descent by blocks of neighbours, on genotypes in strong linkage."""

import numpy as np
import pytest
from bed_reader import to_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import enet_path

import dprox
from dprox.solvers.inner import column_model
from dprox.tiles import descent
from dprox.tiles.correlations import correlate, sampled_places
from dprox.tiles.packed import PackedTile
from dprox.tiles.packing import pack


@settings(max_examples=15, deadline=None)
@given(length=st.sampled_from([5, 64, 131, 8192, 8300]), seed=st.integers(0, 99))
def test_correlations_are_those_of_the_rounded_calls(length, seed):
    rng = np.random.default_rng(seed)
    calls, fill = rng.integers(-1, 3, (7, length), np.int8), rng.uniform(0, 2, 7)
    counted, centre, lines = rng.random(length) < 0.8, rng.uniform(0.1, 0.9, 4), [5, 0, 2, 3]
    counted[0], out = True, np.zeros((4, 4), np.float32)
    tile = PackedTile(pack(calls), length, fill)
    correlate(tile.arrays, np.array(lines), centre, *sampled_places(counted), out)
    values = np.where(calls < 0, fill.round()[:, None], calls)[lines][:, counted] - centre[:, None]
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    np.testing.assert_allclose(out, values @ values.T, atol=1e-6)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """Each variant is the last but for a few people; some are copies, and some calls missing."""
    rng = np.random.default_rng(0)
    flips = rng.random((2, 2500, 900)) < rng.choice([0, 0.001, 0.01, 0.1], 900)
    flips[:, :, ::30] = rng.random((2, 2500, 30)) < 0.5
    X = (flips.cumsum(axis=2) % 2).sum(axis=0).astype(float)
    y = X @ (rng.standard_normal(900) * (rng.random(900) < 0.3)) + 10 * rng.standard_normal(2500)
    X[rng.random(X.shape) < 0.002] = np.nan
    to_bed(bed := tmp_path_factory.mktemp("linked") / "linked.bed", X)
    return bed, np.where(np.isnan(X), np.nanmean(X, axis=0).astype(np.float32), X), y


@pytest.fixture
def epochs(monkeypatch):
    counts, descend = [], descent.descend
    monkeypatch.setattr(descent, "descend", lambda *a: counts.append(descend(*a)) or counts[-1])
    monkeypatch.setattr(column_model.ModelSolver, "_epochs_worth_a_matrix", lambda *_: np.inf)
    return counts


@pytest.mark.parametrize(
    ("ratio", "positive", "intercept"), [(1, False, True), (0.5, True, True), (1, False, False)]
)
def test_linkage_costs_few_epochs(linked, epochs, ratio, positive, intercept):
    bed, X, y = linked
    model = dprox.ElasticNet(0.05, l1_ratio=ratio, positive=positive, fit_intercept=intercept)
    model.fit(bed, y)
    assert model.result_.converged
    assert 0 < sum(epochs) <= (100 if intercept else 400)
    X, y = X - intercept * X.mean(axis=0), y - intercept * y.mean()
    options = {"l1_ratio": ratio, "positive": positive, "tol": 1e-8, "max_iter": 10**5}
    best = enet_path(X, y, alphas=[0.05], coef_init=model.coef_.copy(), **options)[1][:, 0]
    penalty = ratio * np.abs(best).sum() + (1 - ratio) * best @ best / 2
    lowest = np.mean((y - X @ best) ** 2) / 2 + 0.05 * penalty
    assert model.result_.objective == pytest.approx(lowest, abs=1e-6 * model.result_.null_objective)


def test_blocks_serve_logistic_loss(linked, epochs):
    bed, X, y = linked
    model = dprox.SparseLogisticRegression(0.002).fit(bed, y > np.median(y))
    assert 0 < sum(epochs) <= 100
    slopes = X.T @ (model.predict_proba(X)[:, 1] - (y > np.median(y))) / len(y)
    used = model.coef_[0] != 0
    assert np.abs(slopes).max() <= 0.002 * 1.001
    np.testing.assert_allclose(slopes[used], -0.002 * np.sign(model.coef_[0, used]), rtol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic", "cox"])
def test_covariates_cost_few_more_epochs(linked, epochs, loss):
    """Levelled covariates need no anchors, so descent may stop as soon as without them."""
    bed, _, y = linked
    rng = np.random.default_rng(1)
    age, group = rng.normal(55, 8, len(y)), rng.integers(2, size=len(y))
    covariates = np.c_[age, age**2 / 100, group, 1 - group].astype(np.float32)
    y = (y + age + 5 * group) / y.std()
    target = {"squared": y, "logistic": y > np.median(y), "cox": np.c_[y - y.min(), group | 1]}
    model = dprox.GeneralizedLinearModel(0.004, loss=loss).fit(bed, target[loss])
    plain = sum(epochs)
    model.fit(dprox.open_dataset(bed, target=target[loss], covariates=covariates))
    assert model.result_.converged and model.result_.gap is not None
    assert sum(epochs) - plain <= 1.5 * plain + 10
    if loss == "squared":
        X = np.c_[linked[1], covariates]
        slopes = X.T @ (X @ model.coef_ + model.intercept_ - y) / len(y)
        assert np.abs(slopes[-4:]).max() < 1e-9 and np.abs(slopes).max() <= 0.004 * 1.001
