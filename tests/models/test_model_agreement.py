"""The estimators against scikit-learn, CVXPY and published fits."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_oracles import Problem, assert_optimal, make_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array
from sklearn import linear_model
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning

import dprox
from dprox.penalties import GroupL1

SMOOTH_LOSSES = ["squared", "logistic", "multinomial", "poisson", "huber"]
EXACT = {"tol": 1e-14, "max_iter": 100_000}


@pytest.mark.parametrize("container", [np.asarray, csr_array, csc_array])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_elastic_net_agrees_with_scikit_learn(fit, container, l1_ratio):
    X, y = load_diabetes(return_X_y=True)
    weights = np.linspace(0.5, 2, len(y))
    model = dprox.ElasticNet(0.1, l1_ratio=l1_ratio, **EXACT)
    fit(model, container(X), y, sample_weight=weights)
    expected = linear_model.ElasticNet(0.1, l1_ratio=l1_ratio, **EXACT).fit(X, y, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    assert model.score(X, y, weights) == pytest.approx(expected.score(X, y, weights))


def test_several_tasks_agree_with_scikit_learn(fit):
    X, y = make_data()
    Y = np.column_stack([y, 5 - X[:, 1] + X[:, 4], y * X[:, 2]])
    joint = dprox.GeneralizedLinearModel(0.2, penalty=GroupL1(np.arange(8)), **EXACT)
    for model, expected in [
        (dprox.Lasso(0.2, **EXACT), linear_model.Lasso(0.2, **EXACT)),
        (joint, linear_model.MultiTaskLasso(0.2, **EXACT)),
    ]:
        assert_allclose(fit(model, X, Y).coef_, expected.fit(X, Y).coef_, atol=1e-6)
        assert_allclose(model.predict(X), expected.predict(X), atol=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}], ids=str)
def test_classifier_agrees_with_scikit_learn(fit, loss, class_weight):
    X, y = make_data(loss)
    options = {"l1_ratio": 0.7, "class_weight": class_weight}
    model = fit(dprox.SparseLogisticRegression(0.03, **options, **EXACT), X, y)
    total = len(y) + (2 * np.sum(y == 0) if isinstance(class_weight, dict) else 0)
    expected = linear_model.LogisticRegression(
        C=1 / (0.03 * total), solver="saga", random_state=0, **options, **EXACT
    ).fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("shape", [(80, 6), (25, 40)], ids=["tall", "wide"])
def test_smooth_losses_agree_with_cvxpy(fit, loss, shape):
    X, y = make_data(loss, *shape)
    weights = np.linspace(0.5, 2, len(y))
    offset = None if loss == "multinomial" else np.linspace(-1, 1, len(y))
    options = {"loss": loss, "l1_ratio": 0.8, "standardize": True}
    model = dprox.GeneralizedLinearModel(0.05, **options)
    fit(model, X, y, sample_weight=weights, offset=offset)
    offset = 0 if offset is None else offset
    assert_optimal(model, Problem(X, y, 0.05, weights=weights, offset=offset, **options))
    assert model.coef_.any()


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_kinked_losses_agree_with_cvxpy(loss):
    X, y = make_data(loss, n=60, p=5)
    model = dprox.GeneralizedLinearModel(0.05, loss=loss, tol=1e-4).fit(X, y)
    assert_optimal(model, Problem(X, y, 0.05, loss), tol=1e-4)
    assert model.coef_.any()


@pytest.mark.parametrize("solver", ["auto", "fista"])
@given(
    loss=st.sampled_from(SMOOTH_LOSSES),
    seed=st.integers(0, 1000),
    p=st.integers(3, 30),
    alpha=st.sampled_from([1e-3, 0.03, 0.3, 3]),
    max_iter=st.sampled_from([1, 2, 5, 20, 1000]),
    l1_ratio=st.sampled_from([1, 0.5, 0]),
    first_factor=st.sampled_from([1, 0, np.inf]),
    flags=st.fixed_dictionaries({"fit_intercept": st.booleans(), "standardize": st.booleans()}),
)
def test_the_gap_is_never_below_the_true_error(
    solver, loss, seed, p, alpha, max_iter, l1_ratio, first_factor, flags
):
    X, y = make_data(loss, 25, p, seed)
    factors, weights = np.r_[first_factor, np.ones(p - 1)], np.linspace(0.1, 2, 25)
    options = {"loss": loss, "l1_ratio": l1_ratio, **flags}
    model = dprox.GeneralizedLinearModel(
        alpha, solver=solver, max_iter=max_iter, penalty_factor=factors, **options
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X + 1, y, weights)
    problem = Problem(X + 1, y, alpha, weights=weights, factors=factors, **options)
    error = problem.objective_of(model) - problem.objective(*problem.solve())
    assert error <= model.dual_gap_ + 1e-12


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [-1, 1], [2.0, 5.0], ["a", "b", "c"]], ids=str
)
@pytest.mark.parametrize("fit", ["auto", "fista", "auto on a cluster"], indirect=True)
def test_labels_come_back_as_given(fit, labels):
    X, y = make_data("logistic" if len(labels) == 2 else "multinomial")
    labels = np.array(labels)
    model = fit(dprox.SparseLogisticRegression(), X, labels[y])
    assert_array_equal(model.classes_, labels)
    assert_array_equal(
        model.predict(X), labels[dprox.SparseLogisticRegression().fit(X, y).predict(X)]
    )
    assert model.predict(X).dtype == labels.dtype


@pytest.mark.parametrize("how", ["sample_weight", "class_weight"])
def test_a_class_without_weight_is_dropped(fit, how):
    X, y = load_iris(return_X_y=True)
    model = dprox.SparseLogisticRegression(class_weight={0: 0} if how == "class_weight" else None)
    fit(model, X, y, sample_weight=y > 0 if how == "sample_weight" else None)
    assert_array_equal(model.classes_, [1, 2])
    assert_optimal(model, Problem(X[y > 0], y[y > 0] - 1, 0.01, "logistic"))


def test_prostate_table_of_the_elements_of_statistical_learning(fit, real_data):
    table = pd.read_csv(real_data("prostate.csv"))
    book = json.loads(real_data("esl_table_3_3.json").read_text())
    X, y, train = table[book["terms"][1:]], table["lpsa"], table["train"]
    X = (X - X.mean()) / X.std()
    for alpha, column in (0.209, "lasso"), (0, "least_squares"):
        model = fit(dprox.Lasso(alpha, standardize=True), X[train], y[train])
        assert_allclose([model.intercept_, *model.coef_], book[column], atol=1.5e-3)
        error = np.mean((model.predict(X[~train]) - y[~train]) ** 2)
        assert error == pytest.approx(book[f"{column}_test_mse"], abs=1e-3)


def test_colon_fit_of_biglasso(fit, real_data):
    data = np.load(real_data("colon.npz"))
    reference = json.loads(real_data("biglasso_colon.json").read_text())
    X, y = data["X"], data["y"]
    expected = np.zeros(X.shape[1])
    expected[reference["columns_0_based"]] = reference["coef"]
    model = fit(dprox.Lasso(0.03860385, standardize=True), X, y)
    assert_allclose(model.coef_ * X.std(axis=0), expected * X.std(axis=0), atol=1e-3)
    problem = Problem(X, y, 0.03860385, standardize=True)
    theirs = problem.objective(expected, reference["intercept"])
    assert problem.objective_of(model) <= theirs + model.dual_gap_


def test_weighted_fits_of_glmnet(fit, real_data):
    reference = json.loads(real_data("spark_wls_glmnet.json").read_text())
    X, y, weights = (np.array(reference[name]) for name in ("X", "y", "weights"))
    deviation = np.sqrt(np.cov(y, aweights=weights, ddof=0))
    assert len(reference["cases"]) == 36
    for case in reference["cases"]:
        l1, l2 = case["lam"] * case["l1_ratio"], case["lam"] * (1 - case["l1_ratio"]) / deviation
        flags = {name: case[name] for name in ("fit_intercept", "standardize")}
        model = dprox.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), **flags, **EXACT)
        fit(model, X, y, sample_weight=weights)
        expected = [case["intercept"], *case["coef"]]
        assert_allclose([model.intercept_, *model.coef_], expected, atol=3e-5, err_msg=str(case))
