"""A Series of per-column values is matched to the columns by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Lasso

import dprox
from dprox.errors import InputError
from dprox.penalties import L1, Box, GroupL1

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(200, 4)), columns=list("abcd"))
Y = X @ np.array([1, -2, 3, 0.5]) + RANDOM.normal(size=200)
FACTORS = [0.5, 1.0, 4.0, 2.0]
EXPECTED = Lasso(0.2, tol=1e-14).fit(X / FACTORS, Y).coef_ / FACTORS
GROUPS = ["p", "q", "q", "r"]


def series(values, order="cadb"):
    return pd.Series(values, X.columns)[list(order)]


def model(**options):
    return dprox.GeneralizedLinearModel(0.2, tol=1e-12, **options)


def test_factors_go_by_name_in_fits_paths_and_cross_validation():
    options = {"penalty_factor": series(FACTORS), "tol": 1e-12}
    assert_allclose(dprox.Lasso(0.2, **options).fit(X, Y).coef_, EXPECTED, atol=1e-6)
    assert_allclose(dprox.path(X, Y, [0.2], **options).coef(0), EXPECTED, atol=1e-6)
    assert_allclose(dprox.LassoCV(alphas=[0.2], **options).fit(X, Y).coef_, EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ({"penalty_factor": series(FACTORS)}, L1(1, FACTORS)),
        ({"penalty": L1(1, series(FACTORS))}, L1(1, FACTORS)),
        (
            {"penalty": Box(series([0, -1, 4, 0]), series([0.5, 0, 5, 0.1], "dbac"))},
            Box([0, -1, 4, 0], [0.5, 0, 5, 0.1]),
        ),
        ({"penalty": Box(upper=series(FACTORS))}, Box(upper=FACTORS)),
        (
            {"penalty": GroupL1(series(GROUPS), weights=pd.Series({"r": 3, "p": 1, "q": 9}))},
            GroupL1(GROUPS, weights=[1, 9, 3]),
        ),
        (
            {"penalty": GroupL1(series([5, 7, 7, 9]), weights=pd.Series({9: 3, 5: 1, 7: 9}))},
            GroupL1(GROUPS, weights=[1, 9, 3]),
        ),
    ],
)
def test_every_series_goes_by_name_also_after_cloning_and_saving(named, plain, tmp_path):
    expected = model(penalty=plain).fit(X, Y).coef_
    fitted = clone(model(**named)).fit(X, Y)
    assert_allclose(fitted.coef_, expected, atol=1e-6)
    fitted.save(tmp_path / "model")
    again = dprox.load(tmp_path / "model").fit(X.iloc[:, ::-1], Y)
    assert_allclose(again.coef_[::-1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("abcx", "no entry for 'd'; no column called 'x'"),
        ("abc", "no entry for 'd'"),
        ("abcda", "more than one called 'a'"),
    ],
)
def test_names_that_do_not_match_are_refused(names, complaint):
    with pytest.raises(InputError, match=complaint):
        dprox.Lasso(penalty_factor=pd.Series(1.0, list(names))).fit(X, Y)


def test_without_names_on_both_sides_the_position_counts():
    for data, factors in (X, pd.Series(FACTORS)), (X.to_numpy(), series(FACTORS, "abcd")):
        assert_allclose(model(penalty_factor=factors).fit(data, Y).coef_, EXPECTED, atol=1e-6)


@pytest.mark.parametrize("labels", [[2020, 2021, 2022, 2023], [0, 1, 2, 3], [0.5, 1.5, 2.5, 3.5]])
def test_columns_may_be_labelled_by_numbers(tmp_path, labels):
    frame, factors = X.set_axis(labels, axis=1), pd.Series(FACTORS, labels).sort_values()
    dprox.Lasso(0.2, penalty_factor=factors, tol=1e-12).fit(frame, Y).save(tmp_path / "m")
    for fitted in (dprox.load(tmp_path / "m"), dprox.load(tmp_path / "m").fit(frame, Y)):
        assert_allclose(fitted.coef_, EXPECTED, atol=1e-6)
