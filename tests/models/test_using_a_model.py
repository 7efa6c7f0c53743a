"""`at`, `coefficients`, and what a fit says when it fails."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_oracles import make_data
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import dprox

pytestmark = pytest.mark.filterwarnings("ignore:The validation error is still falling")
RELEASED = Path(__file__).parents[1] / "released" / "0.1"


def test_a_model_at_another_alpha_is_the_fit_at_that_alpha(tmp_path):
    X, y = make_data()
    dprox.LassoCV(alphas=[1, 0.3, 0.01], tol=1e-12).fit(X, y).save(tmp_path / "model")
    model = dprox.load(tmp_path / "model")
    moved, expected = model.at(0.1), linear_model.Lasso(0.3, tol=1e-12).fit(X, y)
    assert (type(moved), moved.alpha_, model.alpha_) == (dprox.LassoCV, 0.3, 0.01)
    assert_allclose(moved.predict(X), expected.predict(X), atol=1e-6)
    objective = np.mean((y - expected.predict(X)) ** 2) / 2 + 0.3 * np.abs(expected.coef_).sum()
    assert moved.result_.objective == pytest.approx(objective)
    assert moved.dual_gap_ == moved.result_.gap == model.path_.gaps[1]
    with pytest.raises(dprox.InputError, match=r"from alpha 1 down to 0\.01, and 2 is outside"):
        model.at(2)
    with pytest.raises(dprox.InputError, match=r"at alpha 0\.3 alone"):
        dprox.Lasso(0.3).fit(X, y).at(0.1)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
def test_effects_are_coefficients_times_weighted_deviations(options):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"rare": 1.0 * (np.arange(200) < 8), "minutes": random.normal(180, 50, 200), "none": 0.0}
    )
    y, weights = 3 * X.rare - 0.05 * X.minutes, random.uniform(0.5, 2, 200)
    model = dprox.Lasso(0.001, **options).fit(X, y, weights)
    table = pd.DataFrame(model.coefficients())
    assert list(table.name) == ["minutes", "rare"]
    deviations = np.sqrt(np.diag(np.cov(X[table.name].T, aweights=weights, ddof=0)))
    assert_allclose(table.value, model.coef_[[1, 0]])
    assert_allclose(table.effect, table.value * deviations)


def test_classes_have_a_row_each_at_every_alpha():
    X, y = load_iris(return_X_y=True)
    model = dprox.SparseLogisticRegressionCV(alphas=[0.2, 0.02], cv=2)
    model = model.fit(X, np.array(list("abc"))[y]).at(0.2)
    table = pd.DataFrame(model.coefficients())
    places = np.searchsorted(model.classes_, table["class"]), table.name.str[1:].astype(int)
    assert len(table) == np.count_nonzero(model.coef_) > 1
    assert_allclose(table.effect, (model.coef_ * X.std(axis=0))[places])
    assert model.predict_proba(X).shape == (150, 3)


def test_a_model_of_the_first_release_has_a_path_but_no_effects():
    model = dprox.load(RELEASED / "lasso_cv.model")
    moved = model.at(model.path_.alphas[-2])
    table = moved.coefficients()
    assert_allclose(np.abs(table["value"]), np.sort(np.abs(moved.coef_[moved.coef_ != 0]))[::-1])
    assert_allclose(moved.coef_, model.path_.coef(-2))
    assert np.isnan(table["effect"]).all()


def test_a_failure_names_its_alpha_and_fold():
    """Only the rows of the second fold's training set have any signal."""
    X, y = make_data(n=60)
    X, y = np.vstack([X, X]), np.concatenate([y - y.mean(), y.mean() - y])
    rows, model = np.arange(120), dprox.LassoCV(alphas=[100, 0.01], solver="ista", max_iter=2)
    with pytest.warns(ConvergenceWarning, match=r"at alpha 0\.01, in fold 2\."):
        model.set_params(cv=[(rows, rows), (rows[:60], rows[60:])]).fit(X, y)
    assert (model.result_.failed_alpha, model.result_.failed_fold) == (0.01, 2)


def test_a_failure_names_the_columns_that_cancel():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(50, 3)), columns=["start", "other", "end"])
    X["end"] = X.start + 0.01 * X.end
    model = dprox.Lasso(1e-8, solver="fista", max_iter=300, tol=1e-12)
    with pytest.warns(ConvergenceWarning, match="on all rows. Look at columns"):
        model.fit(X, 100 * (X.end - X.start) + 0.3 * X.other)
    assert sorted(model.result_.doubtful_columns) == ["'end'", "'start'"]
