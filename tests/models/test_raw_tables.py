"""Fits and predictions on frames and files with text, against pandas' own encoding."""

import json
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import dprox
from dprox.cli import main
from dprox.data.matrices.tiling import wrap
from dprox.data.store import write_store
from dprox.data.tables import rows
from dprox.data.tables.readers import base
from dprox.errors import InputError


def make_table(count, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "town": random.choice(["Ayr", "Bath", "Cork", "NA"], count),
            "area": random.normal(size=count).round(2),
            "plan": pd.Categorical(random.choice(["a", "b", "c"], count), ["c", "a", "b", "z"]),
            "new": random.random(count) < 0.4,
            "when": pd.to_datetime(random.integers(0, 90 * 24, count), unit="h"),
            "rooms": random.integers(1, 5, count),
        }
    )
    signal = 2 * table.area + (table.town == "Bath") - table.new + (table.plan == "c")
    return table.assign(y=signal + random.normal(size=count))


TRAIN, NEXT = make_table(200, 0), make_table(40, 1)
NAMES = ["area", "when", "rooms", "town=Ayr", "town=Bath", "town=Cork", "town=NA"]
NAMES += ["plan=a", "plan=b", "plan=c", "new=True"]


def dummies(table, names=NAMES):
    days = (table.when - pd.Timestamp(0)) / pd.Timedelta(days=1)
    frame = pd.get_dummies(
        table.assign(when=days), ["town", "plan", "new"], "=", columns=["town", "plan", "new"]
    )
    return frame.reindex(columns=names, fill_value=0).astype(float)


ORACLE = Lasso(0.02, tol=1e-12, max_iter=10**5).fit(dummies(TRAIN), TRAIN.y)


def lasso():
    return dprox.Lasso(0.02, tol=1e-12)


def values(dataset):
    return wrap(dataset.matrix.take(np.arange(dataset.matrix.shape[0]))).dense().values


def as_frame(dataset):
    return pd.DataFrame(values(dataset), columns=dataset.feature_names)


def saved(table, name):
    (table.to_csv if name.endswith(".csv") else table.to_parquet)(name, index=False)
    return name


FORMS = {
    "pandas": lambda table, _: table,
    "objects": lambda table, _: table.astype(object),
    "arrow": lambda table, _: table.convert_dtypes(dtype_backend="pyarrow"),
    "strings": lambda table, _: table.astype(str),
    "polars": lambda table, _: pl.from_pandas(table),
    "lazy": lambda table, _: pl.from_pandas(table).lazy(),
    "dask": lambda table, _: dd.from_pandas(table, 3),
    "csv": lambda table, name: saved(table, f"{name}.csv"),
    "parquet": lambda table, name: saved(table, f"{name}.parquet"),
    "list": lambda table, name: [table[:7], saved(table[7:], f"{name}.csv")],
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return lasso().fit(TRAIN, "y")


@each_form
def test_every_form_gives_one_model_and_one_prediction(form, model):
    own = lasso().fit(form(TRAIN, "train"), "y")
    assert own.feature_names_in_.tolist() == NAMES
    assert_array_equal(own.coef_, model.coef_)
    assert own.encoding_["levels"] == model.encoding_["levels"]
    new = form(NEXT[NEXT.columns[::-1]].assign(extra="x"), "next")
    assert_allclose(model.predict(new), ORACLE.predict(dummies(NEXT)), atol=1e-4)
    expected = ORACLE.score(dummies(NEXT), NEXT.y)
    scores = [model.score(new), model.score(new, "y"), model.score(new, NEXT.y)]
    assert scores == pytest.approx([expected] * 3, abs=1e-5)


@each_form
def test_the_target_may_come_apart_from_the_table(form, model):
    X = form(TRAIN.drop(columns="y"), "X")
    assert_array_equal(lasso().fit(X, TRAIN.y).coef_, model.coef_)
    with pytest.raises(InputError, match=r"200 rows.* 199"):
        model.score(X, TRAIN.y[1:])


def test_a_saved_model_predicts_rows_stores_datasets_and_indicators(model):
    model.save("model")
    again, expected = dprox.load("model"), model.predict(NEXT)
    for row in (0, 17):
        assert_allclose(again.predict(NEXT[row : row + 1]), expected[row])
        assert_allclose(again.predict(pl.from_pandas(NEXT)[row]), expected[row])
    assert_allclose(again.predict(dummies(NEXT)[NAMES[::-1]]), expected)
    assert_allclose(again.predict(dummies(NEXT).to_numpy()), expected)
    assert_allclose(again.predict(dprox.convert(NEXT, "store", "y")), expected)
    two_towns = NEXT[NEXT.town < "C"]  # on its own, it has one indicator for the town
    opened = dprox.open_dataset(two_towns, target="y")
    assert_allclose(again.predict(opened), expected[NEXT.town < "C"])
    assert again.score(opened) == pytest.approx(model.score(two_towns))
    with pytest.raises(InputError, match="no column 'town'"):
        again.predict(NEXT.drop(columns="town"))


def test_a_large_table_goes_through_a_store_that_is_removed(monkeypatch, tmp_path):
    monkeypatch.setattr(base, "BATCH_CELLS", 700)
    monkeypatch.setattr(rows, "MOST_LABELS", 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = make_table(1000, 2).sort_values("town")
    dataset = dprox.open_dataset(
        table, target="y", groups="rooms", columns=TRAIN.columns[:-1], memory="64KiB"
    )
    assert not dataset.matrix.resident
    assert_allclose(values(dataset), dummies(table))
    assert_array_equal(dataset.groups[:], table.rooms)
    assert_allclose(dataset.encoding["means"], dummies(table).mean()[:3])
    # A checkpoint must know the same table again, and tell it from another.
    first, again, other = (
        dprox.open_dataset(each, target="y", memory="64KiB").matrix.fingerprint()
        for each in (table, table, table.assign(area=table.area + 1))
    )
    assert first == again != other
    del dataset
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "target",
    [
        (TRAIN.y > 0).astype(object),
        (TRAIN.y > 0).astype(int).astype("category"),
        TRAIN.y > 0,
        (TRAIN.y > 0) * 3,
        np.where(TRAIN.y > 0, "hi", "lo"),
    ],
)
def test_classes_keep_their_type(target):
    table = TRAIN.assign(y=target)
    model = dprox.SparseLogisticRegression().fit(table, "y")
    assert model.classes_.tolist() == np.unique(target).tolist()
    accuracy = np.mean(model.predict(table) == target)
    assert accuracy > 0.8
    assert model.score(table) == model.score(saved(table, "t.csv")) == pytest.approx(accuracy)


def test_rare_and_new_levels_are_pooled():
    towns = ["Ayr"] * 5 + ["Bath"] * 3 + ["Cork", "Derry", "Derry", "Ely"]
    table = pd.DataFrame({"town": towns, "y": np.arange(12.0)})
    dataset = dprox.open_dataset(table, target="y", min_count=3)
    assert as_frame(dataset).sum().to_dict() == {"town=(other)": 4, "town=Ayr": 5, "town=Bath": 3}
    model = dprox.Lasso(1e-6, tol=1e-12).fit(dataset)
    new = pd.DataFrame({"town": ["Cork", "York", "Bath"]})
    assert_allclose(model.predict(new), [9.5, 9.5, 6], atol=1e-4)
    store = dprox.convert(pd.concat([table, table]), "store", "y", min_count=3)
    with pytest.raises(InputError, match="other levels than the model pools"):
        model.predict(store)


def test_a_new_level_sets_no_indicator_and_is_counted(model, caplog):
    new = NEXT.assign(town="York")
    assert_allclose(model.predict(new), model.predict(dummies(new)))
    assert "'town': 40 of the rows have a new level" in caplog.text


def test_levels_that_are_numbers_match_as_integers_and_as_floats():
    model = lasso().fit(dprox.open_dataset(TRAIN, target="y", categorical="rooms"))
    assert "rooms=4" in model.feature_names_in_
    assert_array_equal(
        model.predict(NEXT.astype({"rooms": float, "new": int})), model.predict(NEXT)
    )


@pytest.mark.parametrize("form", ["pandas", "csv"])
def test_date_parts_and_interactions_are_those_of_pandas(form):
    pairs = ["area:rooms", ("town", "area"), "plan:town", "when.hour:new"]
    options = {"target": "y", "date_parts": "when", "interact": pairs}
    dataset = dprox.open_dataset(FORMS[form](TRAIN, "t"), **options)
    X, when = as_frame(dataset), TRAIN.when.dt
    expected = {
        "when.month=02": when.month == 2,
        "when.weekday=Sun": when.day_name() == "Sunday",
        **{f"when.hour={hour:02}": when.hour == hour for hour in range(24)},
        "area:rooms": TRAIN.area * TRAIN.rooms,
        "area:town=Cork": TRAIN.area * (TRAIN.town == "Cork"),
        "plan=b:town=Ayr": (TRAIN.plan == "b") & (TRAIN.town == "Ayr"),
        "when.hour=07:new=False": (when.hour == 7) & ~TRAIN.new,
    }
    assert_allclose(X[list(expected)], pd.DataFrame(expected).astype(float))
    model = dprox.Lasso(0.01).fit(dataset)
    assert_allclose(model.predict(TRAIN[:30]), (X @ model.coef_ + model.intercept_)[:30])


def test_the_command_line_has_the_same_options():
    options = {"min_count": 5, "date_parts": "when", "interact": "plan:town", "offset": "rooms"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["convert", saved(TRAIN, "t.csv"), "store", "--target=y", *flags]) == 0
    stored, opened = dprox.open_dataset("store"), dprox.open_dataset(TRAIN, target="y", **options)
    assert stored.encoding == opened.encoding
    assert_array_equal(values(stored), values(opened))
    assert_array_equal(stored.vectors["offset"][:], TRAIN.rooms)


def test_plain_dates_have_no_hour():
    table = TRAIN.assign(when=TRAIN.when.dt.date)
    levels = dprox.open_dataset(table, date_parts="when").encoding["levels"]
    assert [name for name in levels if "." in name] == ["when.month", "when.weekday"]


def test_the_rule_for_missing_values_can_be_chosen_at_prediction(model):
    new = NEXT[:3].assign(area=[np.nan, 1, 1], town=["Ayr", None, "Ayr"])
    with pytest.raises(InputError, match=r"row 1, column 'area'.*missing='drop' or 'mean'"):
        model.predict(new)
    filled, means = dummies(new), dummies(TRAIN).mean()
    filled.loc[0, "area"], filled.iloc[1, 3:7] = means["area"], means.iloc[3:7]
    expected = model.predict(filled)
    assert_allclose(model.predict(new, missing="mean"), expected)
    assert_allclose(model.predict(new, missing="drop"), [np.nan, np.nan, expected[2]])
    model.save("model")
    assert main(["predict", "model", saved(new, "n.csv"), "--missing=mean", "--out=p.csv"]) == 0
    assert_allclose(pd.read_csv("p.csv").prediction, expected)


def test_dropped_rows_take_their_given_values_with_them():
    X = TRAIN.drop(columns="y").assign(area=TRAIN.area.where(TRAIN.rooms > 1))
    dataset = dprox.open_dataset(X, target=TRAIN.y, weight=TRAIN.rooms, missing="drop")
    assert_array_equal(dataset.vectors["target"], TRAIN.y[TRAIN.rooms > 1])
    assert_array_equal(dataset.vectors["weight"], TRAIN.rooms[TRAIN.rooms > 1])


@pytest.mark.parametrize("features", [["area", "town"], ["area", "new"]], ids=["text", "numbers"])
def test_an_offset_column_serves_fits_predictions_and_commands(features):
    table = TRAIN[[*features, "y", "rooms"]].assign(w=1 + TRAIN.index % 3)
    model = lasso().fit(table, "y", "w", "rooms")
    X = pd.get_dummies(table[features])
    oracle = Lasso(0.02, tol=1e-12).fit(X, table.y - table.rooms, table.w)
    expected = oracle.predict(X) + table.rooms
    assert_allclose(model.predict(table), expected, atol=1e-4)
    assert_allclose(model.predict(table[features], offset=0), expected - table.rooms, atol=1e-4)
    assert_allclose(model.predict(table[features], table.rooms), expected, atol=1e-4)
    assert model.score(table) == pytest.approx(model.score(table, table.y, table.w))
    with pytest.raises(InputError, match="no column 'rooms', the model's offset"):
        model.predict(table[features])
    ids = ["007", "=1+1", "a,b", *map(str, range(197))]
    model.save("model")
    assert main(["predict", "model", saved(table.assign(k=ids), "t.csv"), "--id=k", "--out=p"]) == 0
    written = pd.read_csv("p", dtype={"k": str})
    assert written.k[:3].tolist() == ["007", "'=1+1", "a,b"]
    assert_allclose(written.prediction, expected, atol=1e-4)


@pytest.mark.parametrize("features", [["area", "town"], ["area"]], ids=["text", "numbers"])
@pytest.mark.filterwarnings("ignore:The validation error is still falling")
def test_folds_groups_and_a_validation_split_come_from_columns(features, capsys):
    table, number = TRAIN[[*features, "y"]], np.arange(200)
    options = {"alphas": [0.1, 0.01], "tol": 1e-10}

    def errors(data, y=None, cv=None, **given):
        return dprox.LassoCV(cv=cv, **options).fit(data, y, **given).mse_path_

    assert_allclose(errors(table.assign(k=number % 3), "y", "k"), errors(table, "y", number % 3))
    split = errors(table, "y", [(number[:150], number[150:])])
    for column in (number >= 150, np.where(number < 150, "train", "valid")):
        assert_allclose(errors(table.assign(k=column), "y", "k"), split)
    for name, column in [("train", number < 150), ("isTraining", number < 150)]:
        assert_allclose(errors(table.assign(**{name: column}), "y", name), split)
    assert_allclose(errors(table.assign(new_strain=number >= 150), "y", "new_strain"), split)
    grouped = table.assign(k=[f"person {row // 4}" for row in number])
    from_file = dprox.open_dataset(saved(grouped, "t.csv"), target="y", groups="k")
    assert len(np.unique(from_file.groups[:])) == 50
    assert_allclose(errors(grouped, "y", groups="k"), errors(from_file))
    assert_allclose(errors(table, "y", groups=grouped.k), errors(from_file))
    saved(table.assign(k=number >= 150), "t.csv")
    assert main(["fit", "t.csv", "--target=y", "--folds=k", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cv"]["folds"] == 1


def test_an_event_column_is_the_second_target():
    table = TRAIN.rename(columns={"new": "died"})
    expected = table[["rooms", "died"]].astype(float)
    for source in (table, table[["area", "rooms", "died"]], saved(table, "t.csv")):
        dataset = dprox.open_dataset(source, target="rooms", event="died")
        assert_array_equal(dataset.vectors["target"], expected)
        assert not any(name.startswith("died") for name in dataset.feature_names)


@pytest.fixture
def patients():
    table = TRAIN.rename(columns={"new": "died"})
    dprox.convert(saved(table, "t.csv"), "t.zarr", target="rooms", event="died")
    return table


def test_data_with_an_event_column_takes_only_the_cox_loss(patients, capsys):
    tables = [patients, patients[["area", "rooms", "died"]], "t.csv"]
    datasets = [dprox.open_dataset(table, target="rooms", event="died") for table in tables]
    saved(pd.DataFrame({"age": patients.y**2}), "more.csv")
    views = [{"extract": ["area"]}, {"covariates": "more.csv:age"}, {"keep": np.arange(200) < 99}]
    for data in ["t.zarr", *datasets, *(dprox.open_dataset("t.zarr", **view) for view in views)]:
        with pytest.raises(InputError, match=r"has an event column.*loss='cox'"):
            lasso().fit(data)
    assert main(["fit", "t.zarr", "--covariates=more.csv:age", "--alpha=0.1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == "cox"


def test_another_target_takes_the_event_away(patients):
    y, raw = patients[["area", "y"]].to_numpy(), patients.drop(columns=["rooms", "died"])
    expected = lasso().fit(raw, y).predict(raw)
    assert_allclose(lasso().fit("t.zarr", y).predict(raw), expected, atol=1e-3)
    replaced = dprox.open_dataset("t.zarr", target=y)
    assert_allclose(lasso().fit(replaced).predict(replaced), expected, atol=1e-3)


def test_stores_that_disagree_about_the_event_are_not_joined(patients):
    dprox.convert("t.csv", "tasks.zarr", target=["rooms", "died"])
    with pytest.raises(InputError, match=r"tasks\.zarr has no event"):
        dprox.open_dataset(["tasks.zarr", "t.zarr"])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        lambda y: pl.from_pandas(y).lazy(),
        lambda y: dd.from_pandas(y.set_axis([0, 1], axis=1), 3),
    ],
)
def test_durations_in_a_frame_of_targets_are_days(convert):
    y = pd.DataFrame({"time": pd.to_timedelta(TRAIN.rooms, unit="D"), "died": TRAIN.new})
    dataset = dprox.open_dataset(TRAIN[["area"]].to_numpy(), target=convert(y))
    assert_array_equal(dataset.vectors["target"][:], TRAIN[["rooms", "new"]].astype(float))


def test_a_nested_column_of_targets_is_refused():
    y = pl.DataFrame({"pair": TRAIN[["area", "y"]].to_numpy(), "rooms": TRAIN.rooms})
    with pytest.raises(InputError, match="y has a nested column"):
        lasso().fit(TRAIN[["area"]], y)


def test_groups_of_two_columns_are_refused():
    with pytest.raises(InputError, match="groups should be a 1d array"):
        dprox.LassoCV().fit(TRAIN[["area"]], TRAIN.y, groups=TRAIN[["rooms", "new"]])


def test_a_structured_target_is_not_stored(tmp_path):
    y = np.rec.fromarrays([TRAIN.new, TRAIN.rooms])
    with pytest.raises(InputError, match="structured array"):
        write_store(tmp_path / "t.zarr", [(TRAIN[["area"]].to_numpy(), y)])
    assert not (tmp_path / "t.zarr").exists()


def test_rows_of_a_shuffled_dask_frame_stay_with_their_target(model):
    shuffled = dd.from_pandas(TRAIN, 4).shuffle("rooms")
    own = lasso().fit(shuffled.drop(columns="y"), shuffled.y)
    assert_allclose(own.predict(NEXT), model.predict(NEXT), atol=1e-4)
    with pytest.raises(InputError, match="no fixed order"):
        lasso().fit(shuffled.drop(columns="y"), TRAIN.y)


def test_a_dask_frame_with_text_is_fitted_on_a_cluster(client, model):
    table = dd.from_pandas(TRAIN, 3).persist()
    own = lasso().fit(table.drop(columns="y"), table.y)
    assert_allclose(own.predict(table), model.predict(TRAIN), atol=1e-4)


def test_a_lazy_frame_that_reorders_takes_no_target_from_elsewhere():
    lazy = pl.from_pandas(TRAIN).lazy()
    joined = lazy.join(pl.LazyFrame({"rooms": [1, 2, 3, 4], "v": [0, 1, 0, 2]}), on="rooms")
    for frame in (joined, lazy.unique(), lazy.group_by("area").agg(pl.col("rooms").sum())):
        with pytest.raises(InputError, match="another order"):
            lasso().fit(frame, TRAIN.y)
    assert lasso().fit(joined, "y").result_.n_samples == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "price"}, "no column 'price'"),
        ({"date_parts": "area"}, "ISO dates, not 'area'"),
        ({"interact": "area:size"}, "two features as A:B"),
        ({"interact": "town:town"}, "with itself"),
        ({"min_count": 0}, "min_count"),
        ({"mincount": 2}, "no option 'mincount'"),
        ({"target": "y", "columns": ["y", "town"]}, "cannot be a feature too"),
        ({"event": "new"}, "must name that of the times"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        dprox.open_dataset(TRAIN, **options)


def test_unusable_columns_are_refused_with_a_remedy():
    with pytest.raises(InputError, match=r"like an identifier.*dprox\.open_dataset"):
        lasso().fit(TRAIN.assign(key=[f"k{row}" for row in range(200)]), "y")
    with pytest.raises(InputError, match="column 'tags' holds list"):
        lasso().fit(TRAIN.assign(tags=[[1]] * 200), "y")
    with pytest.raises(InputError, match="not a raw table"):
        lasso().fit(np.eye(3), [1, 2, 3], offset="o")


CELLS = st.sampled_from(["a", "b", " a", "é", "NA", 'say "x"', "1,5", "true", None])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(CELLS, CELLS, st.sampled_from([0.1, -3.0, None])), max_size=30),
    st.integers(1, 3),
)
def test_a_frame_and_its_files_are_encoded_alike(cells, min_count):
    table = pd.DataFrame([("a", "b", 1.0), *cells], columns=["p", "q", "x"]).assign(y=1.0)
    options = {"missing": "mean", "min_count": min_count, "interact": ["p:q", "x:p"]}
    forms = (FORMS[name](table, "t") for name in ("pandas", "polars", "csv", "parquet"))
    first, *others = (
        as_frame(dprox.open_dataset(form, target="y", categorical=["p", "q"], **options))
        for form in forms
    )
    for other in others:
        pd.testing.assert_frame_equal(other, first)


@pytest.mark.parametrize("name", ["pandas", "polars", "parquet"])
def test_strings_that_are_codes_stay_text(name, caplog):
    def opened(**columns):
        return dprox.open_dataset(FORMS[name](pd.DataFrame(columns), "t"), target="y")

    for codes in (["01234", "99501", "10001"], ["1", "2", "3"], ["10", "1e5", "ff"]):
        expected = [f"k={code}" for code in sorted(codes)]
        assert opened(k=codes * 2, y=range(6)).feature_names.tolist() == expected
    untyped = opened(k=["01", "02"] * 2, n=["1", "2"] * 2, y=["00", "01"] * 2)
    assert untyped.feature_names.tolist() == ["n", "k=02"]
    assert untyped.vectors["target"].tolist() == ["00", "01"] * 2
    assert values(opened(k=["1.5", "2"], y=[0, 1])).tolist() == [[1.5], [2]]
    assert "The text in 'k' is read as numbers" in caplog.text
    with pytest.raises(InputError, match="column 'k': the value is missing"):
        opened(k=["130", "?", "95"], y=range(3))


def test_strings_that_only_begin_as_codes_are_refused(monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 16)
    table = pd.DataFrame({"k": ["130", "95"] * 20 + ["?"], "y": range(41)})
    with pytest.raises(InputError, match=r"column 'k': '\?' is not a plain number"):
        lasso().fit(table, "y")


def test_an_offset_is_neither_lost_nor_added_behind_the_users_back():
    table = TRAIN[["area", "town", "rooms", "y"]]
    store = dprox.convert(table, "with.zarr", "y", offset="rooms")
    model, without = lasso().fit(store), dprox.convert(table, "without.zarr", "y", drop="rooms")
    for X in (without, np.ones((2, model.n_features_in_))):
        with pytest.raises(InputError, match="has the offset 'rooms', but the data has none"):
            model.predict(X)
    assert_allclose(model.predict(without, offset=table.rooms), model.predict(table))
    assert_allclose(
        lasso().fit(store, offset=0).predict(table), lasso().fit(without).predict(table)
    )


def test_a_files_boolean_classes_are_scored_against_booleans():
    model = dprox.SparseLogisticRegression().fit(saved(TRAIN, "t.csv"), "new")
    assert model.score(TRAIN, TRAIN.new) == np.mean(model.predict(TRAIN) == TRAIN.new.astype(str))


def test_a_repeated_target_is_several_tasks(capsys):
    table, both = saved(TRAIN, "t.csv"), ["--target=y", "--target=rooms"]
    assert main(["fit", table, *both, "--alpha=0.02", "--no-standardize", "--out=m", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tasks"] == ["y", "rooms"]
    X = dummies(TRAIN).drop(columns="rooms")
    expected = Lasso(0.02, tol=1e-10).fit(X, TRAIN[["y", "rooms"]]).predict(X)
    assert main(["predict", "m", table, *both, "--out=p.csv"]) == 0
    assert_allclose(pd.read_csv("p.csv")[["prediction_y", "prediction_rooms"]], expected, atol=0.02)
    assert set(dprox.load("m").coefficients()["task"]) == {"y", "rooms"}
    assert main(["predict", "m", table, "--target=rooms", "--out=q.csv"]) == 1
    assert main(["fit", str(dprox.convert(TRAIN, "s.zarr", "y")), *both]) == 1


def test_a_numeric_frames_gaps_are_refused_with_a_remedy_or_filled():
    table = TRAIN[["area", "rooms", "new", "y"]]
    model, gaps = lasso().fit(table, "y"), table.assign(area=np.nan, rooms=np.nan)
    with pytest.raises(InputError, match=r"NaN.*open_dataset"):
        lasso().fit(gaps, "y")
    with pytest.raises(InputError, match=r"NaN.*missing='drop'"):
        model.predict(gaps)
    model.save("model")
    expected = model.predict(table.assign(area=table.area.mean(), rooms=table.rooms.mean()))
    assert_allclose(dprox.load("model").predict(gaps, missing="mean"), expected)
    with pytest.raises(InputError, match="no means"):
        dprox.Lasso(fit_intercept=False).fit(table, "y").predict(gaps, missing="mean")


def test_codes_that_lost_their_leading_zeros_find_their_level():
    table = pd.DataFrame({"k": ["001", "020", "07", "007"] * 2, "y": [1.0, 2, 3, 5] * 2})
    model = lasso().fit(table, "y")
    expected = model.predict(pd.DataFrame({"k": ["001", "020", "new"]}))
    assert_array_equal(model.predict(pd.DataFrame({"k": [1, 20, 7]})), expected)
