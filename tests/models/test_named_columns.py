"""A Series or dict of per-column values is matched to the columns by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Lasso

import dprox
from dprox.cli import main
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


TOWNS = X.assign(town=RANDOM.choice(["Ayr", "Bath", "Cork"], 200))
TOWNS["y"] = Y + 2 * (TOWNS.town == "Bath") - 2 * (TOWNS.town == "Cork")
INDICATORS = pd.get_dummies(TOWNS.drop(columns="y"), dtype=float).to_numpy()
INF = np.inf


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ({"penalty_factor": {"town": 0.1, "b": 4}}, L1(1, [1, 4, 1, 1, 0.1, 0.1, 0.1])),
        ({"penalty_factor": {"town=Cork": 9, "town": 2}}, L1(1, [1, 1, 1, 1, 2, 2, 9])),
        (
            {"penalty_factor": pd.Series({"town": 2, "d": 1, "c": 1, "b": 1, "a": 3})},
            L1(1, [3, 1, 1, 1, 2, 2, 2]),
        ),
        (
            {"bounds": ({"town": 0}, {"c": 1, "town=Bath": 0.5})},
            L1(bounds=([-INF] * 4 + [0] * 3, [INF, INF, 1, INF, INF, 0.5, INF])),
        ),
        (
            {"bounds": (-1, pd.Series({"town": 0.3, "d": 9, "c": 1, "b": 9, "a": 9}))},
            L1(bounds=(-1, [9, 9, 1, 9, 0.3, 0.3, 0.3])),
        ),
        ({"penalty": Box({"town": 0}, 1)}, Box([-INF] * 4 + [0] * 3, 1)),
        ({"penalty": "group"}, GroupL1([0, 1, 2, 3, 4, 4, 4])),
        (
            {"penalty": GroupL1([["a", "town"]], weights=[3])},
            GroupL1([0, 1, 2, 3, 0, 0, 0], weights=[3, 1, 1, 1]),
        ),
        (
            {"penalty": GroupL1({"b": "g", "d": "g"}, weights={"town": 0.5})},
            GroupL1([0, 1, 2, 1, 3, 3, 3], weights=[1, 2**0.5, 1, 0.5]),
        ),
    ],
)
def test_a_tables_column_names_all_its_indicators(named, plain, tmp_path):
    expected = model(penalty=plain).fit(INDICATORS, TOWNS.y).predict(INDICATORS)
    clone(model(**named)).fit(TOWNS, "y").save(tmp_path / "model")
    again = dprox.load(tmp_path / "model").fit(TOWNS.iloc[:, ::-1], "y")
    assert_allclose(again.predict(TOWNS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            ["--penalty-factor=town=Ayr=0", "--bounds=c=-inf:1"],
            {"penalty_factor": {"town=Ayr": 0}, "bounds": (None, {"c": 1})},
        ),
        (["--group-lasso"], {"penalty": "group"}),
    ],
)
def test_the_command_line_takes_names_too(flags, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TOWNS.to_csv("t.csv", index=False)
    assert (
        main(["fit", "t.csv", "--target=y", "--alpha=0.2", "--tol=1e-12", "--out=m", *flags]) == 0
    )
    expected = model(standardize=True, **options).fit(TOWNS, "y")
    assert_allclose(dprox.load("m").coef_, expected.coef_, atol=1e-6)


def test_a_dict_needs_names_that_the_data_has():
    with pytest.raises(InputError, match="no column called 'city'"):
        model(penalty_factor={"city": 0}).fit(TOWNS, "y")
    for options in ({"bounds": ({"a": 0}, None)}, {"penalty": "group"}):
        with pytest.raises(InputError, match="X has no names"):
            model(**options).fit(INDICATORS, Y)
