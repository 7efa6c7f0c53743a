"""Bad input gets one line that names the cause and the place."""

import numpy as np
import pytest
from model_oracles import make_data
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold

from dprox import (
    ElasticNetCV,
    GeneralizedLinearModel,
    InputError,
    Lasso,
    LassoCV,
    SparseLogisticRegression,
    SparseLogisticRegressionCV,
)
from dprox.penalties import GroupL1

also_on_cluster = pytest.mark.parametrize(
    "fit", ["auto", "fista", "auto on a cluster"], indirect=True
)
MODELS = [Lasso(), LassoCV(alphas=2), SparseLogisticRegression()]


def refused(pattern):
    return pytest.raises(InputError, match=rf"\A(?=.*{pattern}).*\Z")


@also_on_cluster
@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_non_finite_values_are_located(fit, model, bad):
    X, y = make_data("logistic")
    spoilt = np.where(np.arange(len(y)) == 93, bad, y)
    with refused(r"row 93\b"):
        fit(model, X, spoilt)
    for vector in "sample_weight", "offset":
        with refused(r"row 93\b"):
            fit(model, X, y, **{vector: spoilt + 1})
    X[93, 5] = bad
    with refused(r"row 93\b.*column 5\b"):
        fit(model, X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@also_on_cluster
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_bad_weights(fit, model):
    X, y = make_data("logistic")
    with refused(r"row 93\b"):
        fit(model, X, y, sample_weight=np.where(np.arange(len(y)) == 93, -1, 1))
    with refused("weight.*zero"):
        fit(model, X, y, sample_weight=np.zeros(len(y)))


@also_on_cluster
def test_negative_counts(fit):
    X, y = make_data("poisson")
    y[93] = -2
    with refused(r"row 93\b"):
        fit(GeneralizedLinearModel(loss="poisson"), X, y)


@pytest.mark.parametrize("vector", ["y", "sample_weight", "offset"])
def test_lengths_that_differ(vector):
    X, y = make_data()
    with refused(f"120 rows and {vector} has 119"):
        Lasso().fit(X, **{"y": y, vector: np.ones(119)})


@pytest.mark.parametrize(
    ("model", "y", "pattern"),
    [
        (SparseLogisticRegression(), ["a"] * 6, "only one class.*'a'"),
        (SparseLogisticRegressionCV(), [1] * 6, "only one class"),
        (SparseLogisticRegression(class_weight={0: 0}), [0, 1] * 3, "only one class"),
        (SparseLogisticRegression(), [0, 1, 0.5] * 2, "continuous.*0.5"),
        (SparseLogisticRegression(), np.eye(6)[:, :2], "one class label per row"),
        (SparseLogisticRegression(), np.array(["a", None, "b"] * 2), r"row 1\b"),
        (GeneralizedLinearModel(loss="hinge"), [0, 1, 2] * 2, "two classes, but y has 3"),
        (Lasso(), ["a", "b"] * 3, "y"),
        (Lasso(), None, "y is None"),
        (LassoCV(cv=7), range(6), "cv=7.*n_samples=6"),
    ],
)
def test_unusable_targets(model, y, pattern):
    with refused(pattern):
        model.fit(np.eye(6), y)


ROWS = np.arange(120)


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (Lasso(-1), "alpha"),
        (Lasso(np.nan), "alpha"),
        (Lasso("0.1"), "alpha"),
        (Lasso(l1_ratio=1.5), "l1_ratio"),
        (Lasso(l1_ratio=[0.5, 1]), "l1_ratio"),
        (Lasso(tol=-1), "tol"),
        (Lasso(max_iter=0), "max_iter"),
        (Lasso(fit_intercept="no"), "fit_intercept"),
        (Lasso(solver="cd"), "solver"),
        (Lasso(memory="plenty"), "memory"),
        (Lasso(random_state=-1), "random_state"),
        (Lasso(penalty_factor=[1, 2]), "2 entries.*8 columns"),
        (Lasso(penalty_factor=-np.ones(8)), "non-negative"),
        (LassoCV(alphas=0), "alphas"),
        (LassoCV(alphas=0.1), "alphas"),
        (LassoCV(alphas=[]), "alphas"),
        (LassoCV(alphas=[1, -1]), "alpha"),
        (LassoCV(eps=0), "eps"),
        (LassoCV(cv=1), "cv"),
        (LassoCV(cv="five"), "cv"),
        (LassoCV(cv=object()), "cv must be"),
        (LassoCV(cv=GroupKFold()), "GroupKFold.*a label per row"),
        (LassoCV(cv=[]), "no usable split"),
        (LassoCV(cv=[0, 1]), "120 rows and cv has 2"),
        (LassoCV(cv=np.zeros(120)), "two different labels"),
        (LassoCV(cv=np.where(ROWS, ROWS % 2, np.nan)), "NaN"),
        (LassoCV(cv=[(ROWS, [120])]), "Split 0.*120"),
        (LassoCV(cv=[(ROWS, ROWS), (ROWS // 2, ROWS)]), "Split 1.*repeats"),
        (LassoCV(scoring="accuracy"), "scoring.*neg_mean_squared_error"),
        (ElasticNetCV(l1_ratio=[]), "l1_ratio"),
        (SparseLogisticRegression(class_weight="even"), "class_weight"),
        (SparseLogisticRegression(class_weight={"1": 2}), "'1', which is not a class"),
        (SparseLogisticRegression(class_weight={1: -2}), r"class_weight\[1\]"),
        (GeneralizedLinearModel(loss="cauchy"), "loss.*poisson"),
        (GeneralizedLinearModel(penalty="l0"), "penalty.*l1"),
        (GeneralizedLinearModel(class_weight="balanced"), "class_weight"),
        (GeneralizedLinearModel(penalty=GroupL1(ROWS[:8]), positive=True), "positive.*GroupL1"),
        (GeneralizedLinearModel(loss="hinge", solver="fista"), "auto"),
    ],
)
def test_bad_options_are_named(model, pattern):
    with refused(pattern):
        model.fit(*make_data("logistic"))


def test_a_refused_fit_leaves_the_last_model_in_place():
    X, y = make_data()
    model = Lasso(0.1).fit(X, y)
    expected = model.predict(X)
    with refused("NaN"):
        model.fit(np.full((3, 2), np.nan), np.ones(3))
    assert (model.predict(X) == expected).all()
