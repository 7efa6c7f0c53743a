import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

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
    with pytest.raises(dprox.InputError, match="column 'area': the value is missing"):
        encoder.transform(TABLE.assign(area=np.nan))
