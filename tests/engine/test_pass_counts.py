"""How often the data is read, counted at the source. Every answer is checked separately."""

import numpy as np
import pytest
from designs import Counted, correlated, largest_alpha, model_gap, path_gaps
from scipy import sparse

import dprox
from dprox.engine.by_rows import RowDesign
from dprox.solvers.inner import homotopy

SAMPLE = 0.15  # the most that a pilot's rows add


@pytest.fixture(scope="module")
def tall():
    return correlated(24_000, 600)


@pytest.fixture(scope="module")
def wide():
    return correlated(600, 24_000, support=10, noise=0.2)


def test_one_alpha_on_tall_data_takes_two_passes(tall):
    X, y = tall
    source = Counted(X)
    model = dprox.Lasso(0.05 * largest_alpha(X, y)).fit(source, y)
    assert source.passes <= 2 + SAMPLE
    assert model.n_passes_ == 2
    assert np.count_nonzero(model.coef_) >= 8
    assert model_gap(X, y, model) <= 1e-6


def test_a_whole_path_on_tall_data_takes_three_passes_at_most(tall):
    X, y = tall
    source = Counted(X)
    path = dprox.path(source, y, eps=0.02)
    assert source.passes <= 3 + SAMPLE
    assert path_gaps(X, y, path).max() <= 1e-6


def test_all_folds_share_four_passes_at_most(tall):
    X, y = tall
    source = Counted(X)
    model = dprox.LassoCV(eps=0.02, cv=5).fit(source, y)
    assert source.passes <= 4 + SAMPLE
    assert path_gaps(X, y, model.path_).max() <= 1e-6


@pytest.mark.parametrize("fit", [dprox.path, dprox.LassoCV().fit])
def test_few_columns_take_one_pass(fit):
    X, y = correlated(20_000, 40)
    source = Counted(X)
    fit(source, y)
    assert source.passes <= 1.001


def test_logistic_regression_takes_five_passes_at_most(tall):
    X, y = tall
    source = Counted(X)
    model = dprox.SparseLogisticRegression(0.01).fit(source, y > 0)
    assert source.passes <= 5 + SAMPLE
    assert model.dual_gap_ <= 1e-6 * np.log(2)


def test_a_wide_path_takes_five_passes_with_a_quarter_of_the_data_as_budget(wide):
    X, y = wide
    source = Counted(X)
    path = dprox.path(source, y, alphas=10, eps=0.05, memory=X.nbytes // 4)
    assert source.passes <= 5 + SAMPLE
    assert path_gaps(X, y, path).max() <= 1e-6


def test_streaming_takes_little_more_than_a_pass_for_each_iteration():
    X, y = correlated(2_000, 200)
    source = Counted(X)
    model = dprox.Lasso(0.01, solver="fista", memory="1MB").fit(source, y)
    assert model.n_iter_ > 30
    assert model.n_passes_ <= 1.25 * model.n_iter_
    assert model_gap(X, y, model) <= 1e-6


def test_a_pilot_that_misleads_costs_passes_but_not_the_answer(tall, monkeypatch):
    X, y = tall[0], tall[1].copy()
    sampled, take = [], RowDesign._take
    monkeypatch.setattr(RowDesign, "_take", lambda s, rows: sampled.append(rows) or take(s, rows))
    dprox.Lasso(0.05).fit(X, y)
    rows = max(sampled, key=len)
    y[rows] = X[rows, -200:].sum(axis=1) / 20  # the sample tells of other columns altogether
    source = Counted(X)
    model = dprox.Lasso(0.02).fit(source, y)
    assert model_gap(X, y, model) <= 1e-6
    assert source.passes <= 5 + SAMPLE


def test_a_column_that_only_the_last_rows_use_is_found(tall):
    X, y = tall[0].copy(), tall[1].copy()
    X[:, 7] = 0
    X[-20:, 7] = 30
    y[-20:] += 40
    model = dprox.Lasso(0.05).fit(X, y)
    assert model.coef_[7] > 1
    assert model_gap(X, y, model) <= 1e-6


@pytest.mark.parametrize("memory", ["300kB", "2MB", "8MB", None])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_no_plan_changes_the_answer(memory, layout):
    X, y = correlated(300, 1_500, support=8, seed=1)
    path = dprox.path(layout(X), y, alphas=5, eps=0.05, memory=memory)
    assert path.coefs[[-1]].nnz > 8
    assert path_gaps(X, y, path).max() <= 1e-6


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_rare_sparse_columns_are_screened_safely(layout):
    random = np.random.default_rng(2)
    rows, columns = random.integers(8_000, size=80_000), random.zipf(1.2, 80_000) % 20_000
    X = sparse.csr_array((random.normal(size=80_000), (rows, columns)), shape=(8_000, 20_000))
    X = sparse.hstack([X, sparse.csr_array(([90.0, 60.0], ([5, 6], [0, 0])), (8_000, 1))])
    y = X[:, :30] @ random.normal(size=30) + 0.3 * random.normal(size=8_000)
    y[[5, 6]] += 25
    path = dprox.path(layout(X), y, alphas=20, eps=0.01)
    assert path.coefs[-1, 20_000] > 0
    assert path_gaps(X, y, path).max() <= 1e-6


def test_logistic_regression_on_few_columns_takes_five_passes_at_most():
    X, y = correlated(80_000, 30)
    source = Counted(X)
    model = dprox.SparseLogisticRegression(0.005).fit(source, y > 0)
    assert model.n_passes_ <= 5
    assert source.passes <= 2 + SAMPLE  # the rest come from the cache
    assert model.dual_gap_ <= 1e-6 * np.log(2)


def test_the_folds_of_a_logistic_path_share_their_passes():
    X, y = correlated(2_000, 20)
    path = dprox.path(X, y > 0, alphas=10, eps=0.05, loss="logistic")
    model = dprox.SparseLogisticRegressionCV(alphas=10, eps=0.05, cv=5).fit(X, y > 0)
    assert model.n_passes_ <= 1.5 * path.n_passes
    assert len(model.result_.history) >= 60  # progress is reported for every alpha and fold


def test_rounding_in_a_long_sum_does_not_stall_newton_steps():
    class Noisy(dprox.losses.Logistic):
        def value_and_derivative(self, target, margin):
            value, slope = super().value_and_derivative(target, margin)
            return value * (1 + 1e-12 * np.sin(1e13 * margin[:1])), slope

    X, y = correlated(2_000, 20)
    model = dprox.GeneralizedLinearModel(alpha=1e-3, loss=Noisy(), tol=1e-10).fit(X, y > 0)
    assert model.n_passes_ <= 20


def test_a_support_as_large_as_the_rows_takes_few_epochs(monkeypatch):
    monkeypatch.setattr(homotopy, "has_kinks", lambda form: False)  # as for other penalties
    X, y = correlated(300, 1_500, support=30)
    model = dprox.Lasso(1e-3 * largest_alpha(X, y)).fit(X, y)
    assert np.count_nonzero(model.coef_) > 280
    assert model.n_iter_ < 2_000
    assert model_gap(X, y, model) <= 1e-6


@pytest.mark.parametrize("model", [dprox.Lasso, dprox.SparseLogisticRegression])
def test_very_sparse_data_in_memory_is_gathered_once(model):
    random = np.random.default_rng(3)
    rows, columns = np.arange(300_000) // 10, (30_000 ** random.random(300_000)).astype(int)
    X = sparse.csr_array((random.normal(size=300_000), (rows, columns)), shape=(30_000, 30_000))
    y = 1.0 * (X[:, :600:4] @ random.normal(size=150) + 0.3 * random.normal(size=30_000) > 0)
    fitted = model(0.03 * largest_alpha(X, y)).fit(X, y)
    assert np.count_nonzero(fitted.coef_) > 30
    assert len(fitted.result_.history) == 1
    assert fitted.n_passes_ <= 4  # a check is repeated if its bound on rare columns fails
    assert fitted.dual_gap_ <= 1e-6 * fitted.result_.null_objective
