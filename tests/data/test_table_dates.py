"""Dates and durations are days, wherever they come from."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from source_checks import read_all
from table_checks import column

import dprox
from dprox.cli import main
from dprox.data.opening import open_dataset, open_matrix
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.readers.opening import open_table
from dprox.data.tables.rows import read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.errors import InputError

DAYS = np.array([19753.25, -1.5, 0, 3.75])
SPANS = pd.Series(pd.to_timedelta(DAYS, "D"))
TIMES = pd.Timestamp(0) + SPANS
TYPED = {
    "dates": (TIMES.dt.date, np.floor(DAYS)),
    "zoned": (TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"), DAYS),
    "whole days": (SPANS.dt.floor("D"), np.floor(DAYS)),
    "durations as Python prints them": (SPANS.map(lambda span: str(span.to_pytimedelta())), DAYS),
    "times of day": (TIMES.dt.time, DAYS % 1),
    "text": (TIMES.dt.strftime("%Y-%m-%dT%H:%MZ"), DAYS),
    **{f"times in {unit}": (TIMES.dt.as_unit(unit), DAYS) for unit in ("s", "ns")},
    **{f"durations in {unit}": (SPANS.dt.as_unit(unit), DAYS) for unit in ("s", "ms", "ns")},
}


@pytest.mark.parametrize(("values", "days"), TYPED.values(), ids=TYPED)
def test_files_give_days(converted, tmp_path, values, days):
    frame = pd.DataFrame({"when": values, "y": 0})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        store = converted(tmp_path / name)
        assert (store.names, store.X[:, 0].tolist()) == (["when"], days.tolist())


@pytest.mark.parametrize(("values", "days"), TYPED.values(), ids=TYPED)
def test_frames_give_days(values, days):
    frame = pd.DataFrame({"n": [1, 2, 3, 4], "when": values})
    arrow = frame.convert_dtypes(dtype_backend="pyarrow")
    for X in (frame, arrow, pl.from_pandas(frame), dd.from_pandas(frame, 2)):
        assert read_all(open_matrix(X))[:, 1].tolist() == days.tolist()
    assert frame["when"].equals(values)


def test_a_frames_gaps_and_stray_text_among_dates_are_refused():
    with pytest.raises(InputError, match="row 2, column 'when': the value is missing"):
        open_matrix(pd.DataFrame({"when": pd.to_datetime(["1970-01-03", None])}))
    with pytest.raises(InputError, match="row 2, column 'when': 'soon' is not an ISO date"):
        open_matrix(pd.DataFrame({"when": ["2024-01-31", "soon"]}))


def test_spellings_may_mix_and_gaps_take_the_mean(converted):
    cells = ["1970-01-02", " 1970/1/3 ", "1970-01-04 06:00:00 -0600", "1970-01-06T12:00:00.0", "NA"]
    assert converted(column(cells), missing="mean").X[:, 0].tolist() == [1, 2, 3.5, 5.5, 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-31", "2024-02-01", "2024-02-30"], "row 3.* not an ISO date"),
        (["2024-01-31", "2024-02-01", "45000"], "row 3.* not an ISO date"),
        ([1, 2, "2024-02-01"], "row 3.* not a plain number"),
        (["01/02/2024", "02/02/2024 9:30"] * 4, "row 1.* not in ISO form"),
        (["31.01.2024", "1-Feb-24", "Feb 2, 2024"] * 4, "row 1.* not in ISO form"),
    ],
)
def test_doubtful_dates_are_refused(converted, cells, message):
    with pytest.raises(InputError, match=message):
        converted(column(cells))


def test_dates_are_levels_on_request(converted):
    assert converted(column(["2024-01-31", "2024-02-01"]), categorical="x").names == [
        "x=2024-02-01"
    ]


@pytest.mark.parametrize("from_frame", [False, True])
def test_a_model_predicts_new_dates_from_any_source(tmp_path, monkeypatch, from_frame):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"when": TIMES, "y": 2 * DAYS}).to_csv("t.csv", index=False)
    pd.DataFrame({"when": pd.to_datetime(["1970-01-11"])}).to_parquet("new.parquet")
    store = dprox.convert("t.csv", "store", "y")
    data = (TIMES.to_frame("when"), 2 * DAYS) if from_frame else (store,)
    model = dprox.Lasso(1e-6).fit(*data)
    np.testing.assert_allclose(model.predict(pd.read_parquet("new.parquet")), [20], atol=1e-3)
    model.save("model")
    assert main(["predict", "model", "new.parquet", "--out", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, [20], atol=1e-3)
    header = json.loads((tmp_path / "store/zarr.json").read_text())["attributes"]["dprox"]
    assert header["version"] == 2


def test_an_encoding_of_version_1_reads_as_it_did(tmp_path):
    (tmp_path / "t.csv").write_text('"n","day","kind"\n1_0,2024-01-31,NA\n')
    pd.DataFrame({"n": pd.to_timedelta([10], "s").as_unit("s")}).assign(
        day=pd.Timestamp("2024-01-31").date(), kind="NA"
    ).set_index("n").to_parquet(tmp_path / "t.parquet")
    levels = {"day": ["2024-01-30", "2024-01-31"], "kind": ["A", "NA"]}
    encoding = Encoding.from_json({"kind": "table", "numeric": ["n"], "levels": levels})
    for name in ("t.csv", "t.parquet"):
        table = open_table(tmp_path / name, ["n"], 10**9, encoding.version)
        [rows] = read_rows(table, encoding, Vocabularies())
        matrix = encoding.matrix(rows.numbers, encoding.codes(rows.texts, 1))
        assert matrix.tolist() == [[10, 1, 1]]


@pytest.mark.parametrize(
    "cell", ["Mon, 01 Jan 2024 10:00:00 GMT", "Mon Jan  1 10:00:00 2024", "20240101T100000Z"]
)
def test_other_spellings_of_a_timestamp_do_not_become_levels(converted, cell):
    with pytest.raises(InputError, match="is a date"):
        converted(column([cell, cell.replace("2024", "2025")] * 3))


@pytest.mark.parametrize("values", [SPANS, SPANS.dt.as_unit("s"), TIMES], ids=["ns", "s", "dates"])
def test_a_target_of_times_is_in_days(values):
    frame = pd.DataFrame({"n": [1, 2, 3, 4], "y": values})
    for table in (
        frame,
        pl.from_pandas(frame.astype({"y": f"{values.dtype.kind}8[ns]"})),
        dd.from_pandas(frame, 2),
    ):
        for dataset in (open_dataset(table, target="y"), open_dataset(table[["n"]], table["y"])):
            assert np.asarray(dataset.vectors["target"][:]).tolist() == DAYS.tolist()
