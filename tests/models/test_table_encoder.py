import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import dprox

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "area": RANDOM.normal(size=300),
        "town": [f"town {number:02}" for number in RANDOM.geometric(0.15, 300)],
        "plan": RANDOM.choice(["a", "b", "c"], 300),
        "when": pd.to_datetime(RANDOM.integers(19_000, 19_400, 300), unit="D"),
    }
)
Y = 3 * TABLE.area * (TABLE.plan == "b") + 2 * (TABLE.town == "town 01") + RANDOM.normal(size=300)


def test_pooled_levels_are_those_of_scikit_learn():
    new = pd.DataFrame({"town": ["town 02", "never seen", TABLE.town.max()]})
    ours = dprox.TableEncoder(columns="town", min_count=10, sparse_output=False).fit(TABLE)
    theirs = OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist")
    theirs.fit(TABLE[["town"]])
    names = [name.replace("town_", "town=") for name in theirs.get_feature_names_out()]
    names[-1] = "town=(other)"
    for table in TABLE, new:
        found = ours.set_output(transform="pandas").transform(table)
        assert sorted(found.columns) == sorted(names)
        assert_array_equal(found[names], theirs.transform(table[["town"]]).toarray())


@pytest.mark.parametrize("interact", [(), "area:plan"])
def test_a_pipeline_predicts_as_a_model_of_the_table_does(interact, tmp_path):
    options = {"min_count": 3, "date_parts": "when", "interact": interact, "missing": "mean"}
    table = TABLE.assign(area=TABLE.area.mask(TABLE.index % 9 == 0))
    lasso = dprox.Lasso(0.05, standardize=True, tol=1e-10)
    expected = lasso.fit(dprox.open_dataset(table, target=Y, **options)).predict(table)
    names = lasso.feature_names_in_
    steps = make_pipeline(dprox.TableEncoder(**options), lasso).fit(table, Y)
    assert_array_equal(steps[0].get_feature_names_out(), names)
    assert issparse(steps[0].transform(table))
    table.to_parquet(tmp_path / "table.parquet")
    for data in table.iloc[:, ::-1], pl.from_pandas(table), tmp_path / "table.parquet":
        assert_allclose(steps.predict(data), expected, atol=1e-4)


def test_a_grid_search_finds_the_interaction():
    steps = make_pipeline(dprox.TableEncoder(drop="when", min_count=5), dprox.Lasso(0.02))
    grid = {"tableencoder__interact": [(), "area:plan"]}
    search = GridSearchCV(steps, grid, cv=2, error_score="raise").fit(TABLE, Y)
    assert search.best_params_ == {"tableencoder__interact": "area:plan"}


def test_select_from_model_picks_levels():
    encoder = dprox.TableEncoder(drop="when", interact="area:plan")
    steps = make_pipeline(encoder, SelectFromModel(dprox.Lasso(0.15))).fit(TABLE, Y)
    assert list(steps.get_feature_names_out()) == ["town=town 01", "area:plan=b"]
    assert steps.transform(TABLE).shape == (300, 2)


def test_what_a_transformer_cannot_do_is_refused():
    with pytest.raises(dprox.InputError, match="cannot drop rows"):
        dprox.TableEncoder(missing="drop").fit(TABLE)
    with pytest.raises(dprox.InputError, match="takes a data frame or a table file, not ndarray"):
        dprox.TableEncoder().fit(np.eye(3))
    encoder = dprox.TableEncoder(min_count=3).fit(TABLE)
    with pytest.raises(dprox.InputError, match="'plan'"):
        encoder.transform(TABLE.drop(columns="plan"))
    with pytest.raises(dprox.InputError, match=r"'area': the value is missing.*missing='mean'"):
        encoder.transform(TABLE.assign(area=np.nan))
    with pytest.raises(dprox.InputError, match="too large for float32"):
        encoder.set_params(float32=True).fit(TABLE).transform(TABLE.assign(area=1e300))


@pytest.mark.parametrize("text", ["plan", "town"])  # dense, and sparse
def test_text_that_is_missing_only_in_new_rows_takes_the_means(text):
    table, options = TABLE[["area", text]], {"interact": f"area:{text}", "missing": "mean"}
    new = table[:3].assign(area=2.0, **{text: [None, table[text][1], None]})
    encoder = dprox.TableEncoder(**options).fit(table)
    found = encoder.transform(new)
    assert issparse(found) == (text == "town")
    indicators = pd.get_dummies(table[text]).to_numpy(float)
    filled = np.array([indicators.mean(axis=0), indicators[1], indicators.mean(axis=0)])
    expected = np.column_stack([np.full(3, 2.0), filled, 2 * filled])
    assert_allclose(found.toarray() if issparse(found) else found, expected)
    lasso = dprox.Lasso(0.01).fit(dprox.open_dataset(table, target=Y, **options))
    assert_allclose(lasso.predict(new), expected @ lasso.coef_ + lasso.intercept_)


def test_sparse_interactions_suit_estimators_that_need_small_indices():
    encoder = dprox.TableEncoder(drop="when", interact="area:town")
    assert make_pipeline(encoder, DecisionTreeRegressor()).fit(TABLE, Y).score(TABLE, Y) == 1


def test_a_target_that_is_named_is_no_feature():
    table = TABLE[["plan", "area"]].assign(y=Y)
    encoder = dprox.TableEncoder(drop=None).fit(table, "y")
    assert list(encoder.feature_names_in_) == ["plan", "area"]
    assert list(encoder.get_feature_names_out()) == ["area", "plan=a", "plan=b", "plan=c"]
    assert clone(encoder).fit_transform(table, "y").shape == (300, 4)


def test_a_new_level_is_reported(caplog):
    encoder = pickle.loads(pickle.dumps(dprox.TableEncoder(columns="plan").fit(TABLE)))
    found = encoder.transform(pd.DataFrame({"plan": ["b", "B"]}))
    assert_array_equal(found, [[0, 1, 0], [0, 0, 0]])
    assert "Column 'plan': 1 of the rows have a new level" in caplog.text
