import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from model_oracles import Problem, assert_optimal, make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn import model_selection as splitters
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer

import dprox
from dprox.data.opening import open_dataset
from dprox.fit.request import Labels
from dprox.models.validation import strata
from dprox.models.validation.folds import MAX_PARTS, plan_batches

EXACT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.mark.parametrize(
    "cv",
    [
        splitters.KFold(4),
        splitters.ShuffleSplit(9, train_size=0.5, test_size=0.2, random_state=0),
        splitters.TimeSeriesSplit(4, max_train_size=30, gap=3),
        splitters.RepeatedKFold(n_splits=4, n_repeats=4, random_state=0),
        splitters.LeaveOneOut(),
        [(np.arange(50), np.arange(40, 70))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_equals_scikit_learn_on_the_same_splits(cv):
    X, y = make_data(n=70)
    weights = np.linspace(0.5, 2, len(y))
    model = dprox.LassoCV(alphas=8, cv=cv, stop_early=False, **EXACT).fit(X, y, weights)
    expected = linear_model.LassoCV(alphas=8, cv=cv, **EXACT).fit(X, y, weights)
    assert_allclose(model.alphas_, expected.alphas_)
    assert_allclose(model.mse_path_.squeeze(), expected.mse_path_, rtol=1e-5, atol=1e-8)
    assert model.alpha_ == pytest.approx(expected.alpha_)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("alphas", [6, [0.01, 0.3, 0.1]], ids=str)
def test_a_list_of_l1_ratios_equals_scikit_learn(alphas):
    X, y = make_data()
    options = {"l1_ratio": [0.2, 1, 0.6], "alphas": alphas, "cv": splitters.KFold(3), **EXACT}
    model = dprox.ElasticNetCV(**options).fit(X, y)
    expected = linear_model.ElasticNetCV(**options).fit(X, y)
    for name in "alphas_", "mse_path_", "l1_ratio_", "alpha_", "coef_":
        assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-6, strict=False)


def test_several_tasks_equal_scikit_learn():
    X, y = make_data()
    Y, cv = np.column_stack([y, y * X[:, 2]]), splitters.KFold(3)
    penalty = dprox.penalties.GroupL1(np.arange(8))
    model = dprox.GeneralizedLinearModelCV(penalty=penalty, alphas=5, cv=cv, **EXACT).fit(X, Y)
    expected = linear_model.MultiTaskLassoCV(alphas=5, cv=cv, **EXACT).fit(X, Y)
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-5)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("fit", "loss", "scoring"),
    [
        ("auto", "squared", "neg_mean_squared_error"),
        ("fista", "squared", "neg_mean_squared_error"),
        ("auto on a cluster", "squared", "neg_mean_absolute_error"),
        ("auto", "poisson", "neg_mean_squared_error"),
        ("auto", "logistic", "neg_log_loss"),
        ("fista", "logistic", "neg_brier_score"),
        ("auto on a cluster", "logistic", "accuracy"),
        ("auto", "multinomial", "neg_log_loss"),
        ("auto", "multinomial", "neg_brier_score"),
        ("auto", "multinomial", "accuracy"),
    ],
    indirect=["fit"],
)
def test_equals_separate_standardised_fits_per_fold(fit, loss, scoring):
    X, y = make_data(loss, n=90, p=5)
    folds, weights = np.arange(90) // 30, np.linspace(0.5, 2, 90)
    X[folds == 0] *= 2  # scales taken from all rows would show
    options = {"loss": loss, "standardize": True, "tol": 1e-10}
    model = dprox.GeneralizedLinearModelCV(alphas=[0.1, 0.02], cv=folds, scoring=scoring, **options)
    fit(model, X, y, sample_weight=weights)
    for k, fold in np.ndindex(2, 3):
        rest, held = folds != fold, folds == fold
        single = dprox.GeneralizedLinearModel(model.alphas_[k], **options)
        single.fit(X[rest], y[rest], weights[rest])
        score = get_scorer(scoring)(single, X[held], y[held], sample_weight=weights[held])
        error = 1 - score if scoring == "accuracy" else -score
        assert model.curve_.errors[k, fold] == pytest.approx(error, rel=1e-4)
    assert_optimal(model, Problem(X, y, model.alpha_, loss, weights=weights, standardize=True))


def test_offsets_follow_their_rows_into_the_folds():
    X, y = make_data()
    offset, options = np.linspace(-9, 9, len(y)), {"alphas": 4, "cv": 3, **EXACT}
    model = dprox.GeneralizedLinearModelCV(**options).fit(X, y + offset, offset=offset)
    assert_allclose(model.mse_path_, dprox.LassoCV(**options).fit(X, y).mse_path_, rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda folds: 10.0 * folds - 3,
        lambda folds: np.array(["a", "b", "c"])[folds],
        lambda folds: da.from_array(folds, chunks=50),
        lambda folds: da.from_array(folds + 1, chunks=50),
        lambda folds: zarr.create_array({}, data=folds, chunks=(50,)),
        lambda folds: [(folds != fold, folds == fold) for fold in range(3)],
        lambda folds: splitters.PredefinedSplit(folds).split(),
    ],
)
def test_folds_in_any_form(form, monkeypatch):
    monkeypatch.setattr(strata, "ROWS_AT_ONCE", 32)
    X, y = make_data()
    folds = np.arange(len(y)) // 40
    model = dprox.LassoCV(alphas=4, cv=form(folds)).fit(X, y)
    assert_allclose(model.mse_path_, dprox.LassoCV(alphas=4, cv=folds).fit(X, y).mse_path_)


def test_more_fold_labels_than_fit_in_a_batch():
    X, y = make_data(n=80)
    folds = np.arange(80) // 2
    model = dprox.LassoCV(alphas=3, cv=folds, **EXACT).fit(X, y)
    expected = linear_model.LassoCV(alphas=3, cv=splitters.KFold(40), **EXACT).fit(X, y)
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-5)


@given(seed=st.integers(0, 1000), n_splits=st.integers(1, 40), n_rows=st.integers(2, 200))
def test_batches_hold_exactly_the_given_splits(seed, n_splits, n_rows):
    masks = np.random.default_rng(seed).random((n_splits, 2, n_rows)) < 0.5
    masks[:, 0, 0] = masks[:, 1, 1] = True
    rows = strata.Strata(open_dataset(np.ones((n_rows, 1))), None)
    batches = list(plan_batches([tuple(map(np.flatnonzero, split)) for split in masks], rows, 0))
    assert max(max(batch.roles.shape) for batch in batches) <= MAX_PARTS
    assert_array_equal(np.vstack([b.training[:, b.parts] for b in batches]), masks[:, 0])
    assert_array_equal(np.vstack([b.validation[:, b.parts] for b in batches]), masks[:, 1])


@given(sizes=st.lists(st.integers(2, 30), min_size=2, max_size=4), count=st.integers(2, 4))
def test_few_rows_are_dealt_evenly_within_each_class(sizes, count):
    classes = np.arange(len(sizes))
    y = classes.repeat(sizes)
    rows = strata.Strata(open_dataset(y[:, None], y), Labels(classes, np.ones(len(sizes))))
    (batch,) = plan_batches(count, rows, seed=0)
    table = rows.tabulate(batch.parts, count)
    assert np.ptp(table, axis=0).max() <= 1
    assert np.ptp(table.sum(axis=1)) <= 1


@pytest.mark.parametrize("n", [60, 3000])
def test_a_count_is_seeded_and_safe_on_sorted_rows(n):
    X, y = make_data(n=n)
    X, y = X[np.argsort(y)], np.sort(y)
    model = dprox.LassoCV(alphas=5).fit(X, y)
    assert model.mse_path_.shape == (5, 5)
    assert model.curve_.mean.min() < 1.6  # the noise has variance 1
    chunked = dprox.LassoCV(alphas=5).fit(da.from_array(X, chunks=(n // 7, -1)), y)
    assert_allclose(chunked.mse_path_, model.mse_path_, rtol=1e-4)
    reseeded = dprox.LassoCV(alphas=5, random_state=1).fit(X, y)
    assert not np.allclose(reseeded.mse_path_, model.mse_path_, rtol=1e-3)


def test_as_many_folds_as_rows_is_leave_one_out():
    X, y = make_data(n=5, p=2)
    model = dprox.LassoCV(alphas=3, eps=0.1, cv=5, **EXACT).fit(X, y)
    expected = linear_model.LassoCV(alphas=3, eps=0.1, cv=5, **EXACT).fit(X, y)
    assert_allclose(np.sort(model.mse_path_), np.sort(expected.mse_path_), rtol=1e-5)


def test_few_weighted_rows_among_many_still_fill_every_fold():
    X, y = make_data(n=1000)
    kept = np.arange(1000) % 100 == 0
    model = dprox.LassoCV(alphas=3, eps=0.1).fit(X, y, sample_weight=kept)
    expected = dprox.LassoCV(alphas=3, eps=0.1).fit(X[kept], y[kept])
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-4)


@pytest.mark.parametrize("n_rare", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_every_fold_trains_on_a_rare_class(n_rare, seed):
    X, y = make_data("logistic", n=300, p=3)
    y[:n_rare] = 2
    model = dprox.SparseLogisticRegressionCV(alphas=3, eps=0.1, cv=2, random_state=seed).fit(X, y)
    assert model.curve_.errors.shape == (3, 2)
    assert model.curve_.errors.max() < 0.8


def test_a_split_that_lacks_a_class_is_left_out():
    X, y = load_iris(return_X_y=True)
    rows = np.arange(150)
    splits = [(rows[::2], rows[1::2]), (rows[:100], rows[100:]), (rows, [])]
    with pytest.warns(FitFailedWarning, match="2 of the 3 splits"):
        model = dprox.SparseLogisticRegressionCV(alphas=[0.1], cv=splits).fit(X, y)
    assert model.curve_.errors.shape == (1, 1)
    with pytest.raises(dprox.InputError, match="no usable split"):
        model.set_params(cv=splitters.KFold(3)).fit(X, y)


def test_the_one_standard_error_choice():
    X, y = load_diabetes(return_X_y=True)
    best, sparse = (dprox.LassoCV(one_standard_error=flag).fit(X, y) for flag in (False, True))
    mean, error = best.mse_path_.mean(axis=1), best.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    assert sparse.alpha_ == best.alphas_[mean <= mean.min() + error[mean.argmin()]].max()
    assert sparse.alpha_ > best.alpha_
    assert_optimal(sparse, Problem(X, y, sparse.alpha_))


@pytest.mark.parametrize("alphas", [20, np.geomspace(1.5, 0.01, 20)], ids=["count", "values"])
def test_stopping_early_keeps_the_head_of_the_path(alphas):
    X, y = make_data(n=100, p=600)
    options = {"alphas": alphas, "eps": 0.01, "cv": 3, "tol": 1e-10}
    whole = dprox.LassoCV(**options).fit(X, y)
    short = dprox.LassoCV(stop_early=True, **options).fit(X, y)
    kept = len(short.alphas_)
    assert 8 < kept < 20
    assert_allclose(short.alphas_, whole.alphas_[:kept])
    assert_allclose(short.mse_path_, whole.mse_path_[:kept], rtol=1e-4)
    assert_allclose(short.path_.coefs.toarray(), whole.path_.coefs[:kept].toarray(), atol=1e-4)
    assert_optimal(short, Problem(X, y, whole.alpha_))


def test_with_few_columns_every_alpha_and_fold_shares_the_passes():
    model = dprox.ElasticNetCV(stop_early=True).fit(*make_data(n=2000))
    assert model.mse_path_.shape == (len(model.alphas_), 5)
    assert model.n_passes_ <= 2


def test_every_ratio_and_batch_of_splits_resumes_from_its_own_checkpoint(tmp_path):
    X, y = make_data()
    cv = splitters.ShuffleSplit(7, test_size=0.5, random_state=0)
    model = dprox.ElasticNetCV(alphas=2, l1_ratio=[0.5, 1], cv=cv, solver="fista")
    model.set_params(checkpoint=tmp_path).fit(X, y)
    passes, errors = model.n_passes_, model.mse_path_
    assert np.diff([record.passes for record in model.result_.history]).min() >= 0
    assert model.fit(X, y).n_passes_ < passes / 10
    assert_allclose(model.mse_path_, errors)


def test_rows_labelled_test_are_not_taken_for_a_fold():
    X = np.random.default_rng(0).normal(size=(90, 2))
    data = dprox.open_dataset(X, target=X[:, 0], folds=["train", "val", "test"] * 30)
    with pytest.raises(dprox.InputError, match="labelled test"):
        dprox.LassoCV().fit(data)
