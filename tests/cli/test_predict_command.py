import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from dprox import Lasso, load
from dprox.data.tables.readers import base

FIT = "fit houses.csv --target price --alpha 0.1 --out model"
PREDICT = "predict model new.csv --out out.csv --json"


def expected(frame):
    model = load("model")
    X = pd.get_dummies(frame, columns=["town"], prefix_sep="=", dtype=float)
    return X.reindex(columns=model.feature_names_in_, fill_value=0) @ model.coef_ + model.intercept_


def test_columns_are_matched_by_name_and_scored_in_batches(dprox, houses, monkeypatch):
    dprox(FIT)
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    new = houses[houses.town != "Ayr"].assign(remark="any text")
    new.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    scores, predicted = dprox(PREDICT).json, expected(new)
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, predicted)
    assert scores == pytest.approx(
        {
            "n_samples": len(new),
            "n_scored": len(new),
            "mse": metrics.mean_squared_error(new.price, predicted),
            "mae": metrics.mean_absolute_error(new.price, predicted),
            "r2": metrics.r2_score(new.price, predicted),
        }
    )


def test_a_store_and_parquet_give_what_the_csv_gives(dprox, houses):
    dprox(FIT)
    dprox("convert houses.csv houses.zarr --target price")
    houses.to_parquet("houses.parquet")
    for data in ("houses.zarr", "houses.parquet"):
        scores = dprox(f"predict model {data} --out out.csv --overwrite --json").json
        np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected(houses))
        assert scores["r2"] == pytest.approx(metrics.r2_score(houses.price, expected(houses)))


def test_rows_without_a_target_are_predicted_but_not_scored(dprox, houses):
    dprox(FIT)
    houses.assign(price=houses.price[:7]).to_csv("new.csv")
    assert dprox(PREDICT).json["n_scored"] == 7
    houses.drop(columns="price").to_csv("new.csv")
    assert dprox(PREDICT, "--overwrite").json == {"n_samples": 120, "n_scored": 0}


def test_a_new_level_sets_no_indicator_and_is_counted(dprox, houses):
    dprox(FIT)
    (new := houses[:3].assign(town=["Derby", "Bath", "Derby"])).to_csv("new.csv")
    assert "'town': 2 of the rows have a new level" in dprox(PREDICT).err
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected(new))


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_gaps_follow_the_models_rule_and_keep_their_row(dprox, houses, missing):
    dprox(FIT, "--missing", missing)
    (new := houses[:3].assign(area=[800, np.nan, 900])).to_csv("new.csv")
    assert dprox(PREDICT).json["n_scored"] == (3 if missing == "mean" else 2)
    filled = new.fillna(houses.area.mean()) if missing == "mean" else new
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected(filled))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="rooms"), "no column 'rooms'"),
        (lambda frame: frame.assign(area=frame.area[:99]), "data row 100, column 'area'"),
        (lambda frame: frame.assign(rooms="many"), "data row 1, column 'rooms': 'many'"),
        (lambda frame: frame[:0], "no rows"),
    ],
)
def test_unusable_data_leaves_no_output(dprox, houses, tmp_path, change, message):
    dprox(FIT)
    change(houses).to_csv("new.csv")
    assert message in dprox(PREDICT).error
    assert {path.name for path in tmp_path.iterdir()} == {"houses.csv", "model", "new.csv"}


def test_classes_come_with_probabilities_and_are_no_formulas(dprox, houses):
    labels = {"Ayr": '=1+1,"x"', "Bath": "@home", "Cork": "-1"}
    (new := houses.assign(town=houses.town.map(labels))).to_csv("new.csv")
    dprox("fit new.csv --target town --categorical town --alpha 0.001 --out model")
    scores, model = dprox(PREDICT).json, load("model")
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["prediction", *(f"probability_{label}" for label in model.classes_)]
    assert {row[0] for row in rows} == {"'" + labels["Ayr"], "'@home", "-1"}
    probabilities = model.predict_proba(new)
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), probabilities)
    assert scores["accuracy"] == pytest.approx(np.mean(model.predict(new) == new.town))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(new.town, probabilities))


def test_libsvm_may_have_fewer_or_more_indices(dprox):
    Path("train.libsvm").write_text("1 1:1 3:2\n-1 2:1\n1 1:2\n-1 2:2 3:1\n")
    dprox("fit train.libsvm --loss logistic --alpha 0.01 --out model")
    model = load("model")
    for text, row in [("1 1:1", [1, 0, 0]), ("-1 0:5 2:1 9:7", [0, 1, 0])]:
        Path("new.libsvm").write_text(text)
        scores = dprox("predict model new.libsvm --out out.csv --overwrite --json").json
        written = pd.read_csv("out.csv")
        assert (scores["accuracy"], written.prediction.tolist()) == (1, [int(text[:2])])
        assert written.probability_1[0] == pytest.approx(model.predict_proba([row])[0, 1])


def test_models_saved_from_python(dprox, houses):
    X = houses[["rooms", "area"]]
    (model := Lasso(0.1).fit(X, houses.price)).save("named")
    scores = dprox("predict named houses.csv --target price --out out.csv --json").json
    assert scores["r2"] == pytest.approx(model.score(X, houses.price))
    Lasso(0.1).fit(X.to_numpy(), houses.price).save("plain")
    np.save("X.npy", X)
    assert dprox("predict plain X.npy --out out.csv --overwrite").status == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, model.predict(X))
    np.save("X.npy", np.ones((4, 3)))
    assert "2 columns" in dprox("predict plain X.npy --out out.csv --overwrite").error


def test_a_feature_named_like_the_target_is_never_taken_for_it(dprox, houses):
    (both := houses.rename(columns={"area": "Price"})).to_csv("houses.csv", index=False)
    dprox(FIT)
    both.drop(columns="Price").to_csv("new.csv")
    assert "only one of the columns 'Price' and 'price'" in dprox(PREDICT).error
    both.drop(columns="price").to_csv("new.csv")
    assert dprox(PREDICT).json == {"n_samples": 120, "n_scored": 0}
