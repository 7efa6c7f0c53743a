import numpy as np
import pandas as pd
import pytest
from model_oracles import make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dprox

SHORT = {"alphas": 3, "eps": 0.05, "cv": 2}


@parametrize_with_checks(
    [
        dprox.Lasso(),
        dprox.ElasticNet(),
        dprox.SparseLogisticRegression(),
        dprox.GeneralizedLinearModel(),
        dprox.LassoCV(**SHORT),
        dprox.ElasticNetCV(**SHORT),
        dprox.SparseLogisticRegressionCV(**SHORT),
        dprox.GeneralizedLinearModelCV(**SHORT),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_equals_scikit_learns():
    X, y = make_data()
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), lasso), {"lasso__alpha": [1, 0.1]}).fit(X, y)
        for lasso in (dprox.Lasso(tol=1e-10), linear_model.Lasso(tol=1e-10))
    )
    assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in (ours, theirs)), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (dprox.Lasso(0.15), "squared"),
        (dprox.LassoCV(alphas=[0.15]), "squared"),
        (dprox.SparseLogisticRegression(0.03), "logistic"),
        (dprox.GeneralizedLinearModel(0.15), "squared"),
    ],
)
def test_select_from_model_keeps_the_non_zero_columns_by_name(model, loss):
    X, y = make_data(loss, n=500)
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    selector = SelectFromModel(model).fit(frame, y)
    assert selector.threshold_ == 1e-5
    kept = frame.columns[selector.estimator_.coef_.ravel() != 0]
    assert_array_equal(selector.get_feature_names_out(), kept)
    assert {"a", "b", "c"} <= set(kept) < set(frame.columns)
    assert_array_equal(selector.estimator_.feature_names_in_, frame.columns)


def test_a_new_fit_forgets_the_last_ones_names_and_classes():
    X, y = make_data("logistic", p=3)
    model = dprox.GeneralizedLinearModel(0.1, loss="logistic")
    model.fit(pd.DataFrame(X, columns=list("abc")), y).set_params(loss="squared").fit(X, y)
    assert not hasattr(model, "feature_names_in_")
    assert not hasattr(model, "classes_")


def test_the_loss_decides_what_kind_of_estimator_it_is():
    poisson, logistic, hinge = (
        dprox.GeneralizedLinearModel(loss=loss) for loss in ("poisson", "logistic", "hinge")
    )
    assert is_regressor(poisson) and not hasattr(poisson, "decision_function")
    assert is_classifier(logistic) and hasattr(logistic, "predict_proba")
    assert is_classifier(hinge) and not hasattr(hinge, "predict_proba")


def test_parts_given_as_objects_survive_cloning():
    penalty = dprox.penalties.GroupL1([0, 0, 1])
    model = dprox.GeneralizedLinearModel(loss=dprox.losses.Huber(2), penalty=penalty)
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_a_warm_start_saves_iterations(loss):
    X, y = make_data(loss)
    model = dprox.GeneralizedLinearModel(0.02, loss=loss, solver="fista", warm_start=True)
    cold, coef = model.fit(X, y).n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ < cold / 3
    assert_allclose(model.coef_, coef, atol=1e-4)
    assert model.fit(X[:, :4], y).coef_.shape[-1] == 4


def test_a_warm_start_may_break_the_new_constraints(fit):
    X, y = make_data()
    changed = {"positive": True, "fit_intercept": False, "penalty_factor": [np.inf, *[1] * 7]}
    model = fit(dprox.Lasso(0.05, warm_start=True), X, y).set_params(**changed)
    assert_allclose(fit(model, X, y).coef_, dprox.Lasso(0.05, **changed).fit(X, y).coef_, atol=1e-4)


def test_progress_is_printed_or_passed_on_only_if_asked(capsys):
    X, y = make_data()
    records = []
    model = dprox.Lasso(0.1, solver="fista", verbose=records.append).fit(X, y)
    assert records == model.result_.history != []
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(X, y)
    printed = capsys.readouterr()
    assert "passes" in printed.err
    assert not printed.out
    assert model.result_.bytes_read == pytest.approx(model.n_passes_ * X.nbytes, abs=X.nbytes / 2)
