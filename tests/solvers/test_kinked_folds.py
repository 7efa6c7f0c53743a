"""Cross-validation of a loss with a kink: its folds share passes, and keep their planes."""

import tracemalloc

import numpy as np
import pytest
import zarr
from convex_oracle import LOSSES, PENALTIES, Oracle, make_problem
from numpy.testing import assert_allclose
from scipy.sparse import csc_array, csr_array
from sklearn.model_selection import KFold

import dprox
from dprox import GeneralizedLinearModelCV, penalties
from dprox.fit import checkpoint

pytestmark = pytest.mark.filterwarnings("error:The fit did not converge")
ALPHAS = np.geomspace(0.1, 0.002, 8)


def make_data(kind, n_rows=3000, n_columns=12, seed=0):
    """X, y and the loss. "rare" and "tied" put thousands of rows exactly on their kinks."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = X[:, :4] @ [1.5, -1, 0.7, 0.4] + rng.normal(size=n_rows)
    return {
        "hinge": (X, 1.0 * (y > 0), "hinge"),
        "rare": (X, 1.0 * (y > np.quantile(y, 0.85)), "hinge"),
        "quantile": (X, y, LOSSES["quantile"]),
        "far": (X, y + 1e3, "absolute"),
        "tied": (1.0 * (X > 0.5), np.round(y / 2), "absolute"),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "most"), [("hinge", 180), ("rare", 260), ("quantile", 90), ("far", 100), ("tied", 180)]
)
def test_the_default_takes_few_passes_and_ends_where_little_is_left_to_gain(kind, most):
    X, y, loss = make_data(kind)
    model = GeneralizedLinearModelCV(loss=loss).fit(X, y)
    whole = GeneralizedLinearModelCV(loss=loss, stop_early=False, eps=1e-4, alphas=30).fit(X, y)
    assert model.n_passes_ <= most
    assert len(model.alphas_) <= 100
    assert model.curve_.mean.min() <= 1.003 * whole.curve_.mean.min()


@pytest.mark.parametrize("kind", ["hinge", "quantile", "far"])
def test_the_path_crosses_the_level_stretch_after_a_large_column(kind):
    X, y, loss = make_data(kind, n_rows=400, n_columns=6)
    plain, scaled = (
        GeneralizedLinearModelCV(loss=loss, alphas=30, cv=3).fit(own, y).curve_.mean.min()
        for own in (X, X * [1e4, 1, 1, 1, 1, 1])
    )
    assert scaled <= 1.01 * plain


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["hinge", "quantile"])
def test_the_path_reaches_the_difference_of_two_like_columns(kind, seed):
    X, y, loss = make_data(kind, n_rows=600, n_columns=6, seed=seed)
    alike = np.c_[X[:, 0], X[:, 0] + 1e-3 * X[:, 1], X[:, 2:]]
    default, whole = (
        GeneralizedLinearModelCV(loss=loss, alphas=25, cv=3, **grid).fit(alike, y).curve_.mean.min()
        for grid in ({}, {"eps": 1e-6, "stop_early": False})
    )
    assert default <= 1.01 * whole


def test_what_idle_columns_gain_by_chance_does_not_prolong_the_path():
    X, y, loss = make_data("hinge", n_rows=1000, n_columns=100)
    y = np.where(np.random.default_rng(1).random(1000) < 0.3, 1 - y, y)
    model = GeneralizedLinearModelCV(loss=loss, alphas=40, cv=3).fit(X, y)
    assert model.alphas_[-1] > model.alpha_ / 3


def test_levels_that_sum_to_the_intercept_do_not_prolong_the_path():
    rng = np.random.default_rng(0)
    X = np.eye(20)[rng.integers(20, size=(600, 2))].reshape(600, -1)
    y = X[:, ::4] @ rng.normal(size=10) + rng.normal(size=600)
    model = GeneralizedLinearModelCV(loss="quantile", alphas=40, cv=3).fit(X, y)
    assert model.alphas_[-1] > model.alpha_ / 3


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_that_is_not_reached_does_not_prolong_the_path(seed):
    X, y, loss = make_data("quantile", n_rows=300, n_columns=8, seed=seed)
    options = {"penalty": PENALTIES["l1-positive"], "fit_intercept": False, "alphas": 30, "cv": 3}
    model = GeneralizedLinearModelCV(loss=loss, **options).fit(X + 100, y + 1000)
    assert len(model.alphas_) <= 60


@pytest.mark.parametrize(("megabytes", "most"), [(20, 100), (30, 55)])
def test_the_folds_keep_their_planes_in_a_quarter_of_the_budget(tmp_path, megabytes, most):
    X, y, loss = make_data("quantile", n_rows=10_000, n_columns=6)
    stored = zarr.create_array(tmp_path, data=X, chunks=(2500, 6))
    model = GeneralizedLinearModelCV(loss=loss, alphas=40, cv=3, memory=f"{megabytes}MB")
    model.fit(stored, y)  # which loads the kernels
    tracemalloc.start()
    try:
        model.fit(stored, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= megabytes * 1e6 / 2
    assert model.n_passes_ <= most


@pytest.fixture(scope="module", params=["hinge", "quantile"])
def weighted(request):
    """A fit's arguments, and the validation errors at its last alpha, by CVXPY."""
    loss = LOSSES[request.param]
    X, y = make_problem(loss, n_rows=3300)
    rng, errors = np.random.default_rng(1), []
    weights = rng.lognormal(size=len(y)) * (rng.random(len(y)) > 0.02)
    for train, test in KFold(3).split(X):
        own = Oracle(X[train], y[train], loss, PENALTIES["l1"], ALPHAS[-1], weights=weights[train])
        margins = X[test] @ own.coef.value + own.intercept.value
        errors.append(np.average(loss.value(y[test, None], margins).ravel(), weights=weights[test]))
    return X, y, weights, loss, errors


def assert_validates(weighted, data, **options):
    X, y, weights, loss, errors = weighted
    model = GeneralizedLinearModelCV(loss=loss, alphas=ALPHAS, cv=KFold(3), stop_early=False)
    model.set_params(**options).fit(data, y, sample_weight=weights)
    assert_allclose(model.curve_.errors[-1], errors, rtol=2e-4)
    oracle = Oracle(X, y, loss, PENALTIES["l1"], model.alpha_, weights=weights)
    assert oracle.error(model.coef_, model.intercept_) <= model.dual_gap_ + Oracle.ACCURACY


@pytest.mark.filterwarnings("ignore:The validation error is still falling")
class TestAgainstCvxpy:
    @pytest.mark.parametrize("form", [np.asarray, csr_array, csc_array])
    def test_in_memory(self, weighted, form):
        assert_validates(weighted, form(weighted[0]))

    @pytest.mark.parametrize("memory", ["2MB", "16MB"])
    def test_in_a_budget_for_some_folds_at_a_time(self, weighted, tmp_path, memory):
        stored = zarr.create_array(tmp_path, data=weighted[0], chunks=(900, 6))
        assert_validates(weighted, stored, memory=memory)

    def test_on_a_cluster(self, weighted, tmp_path, client):
        assert_validates(weighted, zarr.create_array(tmp_path, data=weighted[0], chunks=(1700, 6)))

    def test_interrupted_and_resumed(self, weighted, tmp_path, monkeypatch):
        monkeypatch.setattr(checkpoint, "TIME_SHARE", np.inf)
        records = []

        def interrupt(record):
            records.append(record)
            if len(records) == 27:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            assert_validates(weighted, weighted[0], checkpoint=tmp_path, verbose=interrupt)
        assert any(tmp_path.rglob(checkpoint.FILE_NAME))
        assert_validates(weighted, weighted[0], checkpoint=tmp_path)


@pytest.mark.parametrize("seed", [0, 5, 6])
def test_rounding_in_a_kept_plane_does_not_make_a_gap_negative(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(3000, 4)), rng.random(3000) < 0.49
    assert dprox.path(X, y, np.geomspace(5, 0.5, 30), loss="hinge").result.converged


def test_rows_on_their_kinks_leave_exact_zeros():
    X, y, loss = make_data("rare")
    path = dprox.path(X, y, np.geomspace(0.2, 0.08, 12), loss=loss)
    oracle = Oracle(X, y, LOSSES[loss], penalties.L1(), 0.08)
    assert oracle.error(np.zeros(12), -1.0) <= Oracle.ACCURACY
    assert not path.coefs[1:].nnz


def test_a_program_without_a_minimum_is_not_reported():
    X, y, loss = make_data("hinge", n_rows=6000)
    records = []
    dprox.path(X, y, alphas=25, eps=0.2, loss=loss, verbose=records.append)
    assert max(record.objective for record in records) < 2
