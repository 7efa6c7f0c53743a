import gzip
import shutil
import sys
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from table_checks import Converted, column

from dprox import convert
from dprox.data.opening import open_dataset
from dprox.data.store.reading import open_store
from dprox.data.tables.converting import columns
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.options import TableOptions
from dprox.data.tables.readers import duck
from dprox.data.tables.readers.opening import open_table
from dprox.errors import InputError

CLEAN = "age,dose,site,y\n30,0.5,Nîmes,1.25\n41,1.75,Oslo,2\n52,2.1,Nîmes,-3\n63,10,Oslo,4.5\n"
MATRIX = [[30, 0.5, 0], [41, 1.75, 1], [52, 2.1, 0], [63, 10, 1]]
TARGET = [1.25, 2, -3, 4.5]


SEMICOLONS = CLEAN.replace(",", ";")
AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Trial of 2024, all sites\n\n" + CLEAN,
    "padded title": "Trial,,,\r\n,,,\r\n" + CLEAN.replace("\n", "\r\n"),
    "the target as title": "Y,,,\n" + CLEAN,
    "title with a quote": '5" tubes\n' + CLEAN,
    "title of two lines": '"two\nlines"\n' + CLEAN,
    "blank lines first": "\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "empty rows": CLEAN.replace("\n41", "\n\n,,,\n41") + "\n\n",
    "padded": CLEAN.replace(",", " , "),
    "cased target": CLEAN.replace(",y", ",Y"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row labels": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "mixed line ends after a title": "Trial\n" + CLEAN.replace("\n", "\r\n"),
    "lines of spaces": " \n" + CLEAN.replace("\n41", "\n  \n41") + "\t ",
    "empty column": CLEAN.replace("\n", ",\n").replace("y,", "y,notes"),
    "decomposed accent": CLEAN.replace("î", unicodedata.normalize("NFD", "î"), 1),
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_store(converted, text):
    store = converted(text)
    assert store.X.tolist() == MATRIX
    assert store.y.tolist() == TARGET
    assert store.names == ["age", "dose", "site=Oslo"]


REFUSED = {
    "stray text": (CLEAN.replace("2.1", "ca. 2"), "data row 3, column 'dose': 'ca. 2' is not a"),
    "stray text first": (CLEAN.replace("0.5", "#DIV/0!"), "data row 1, column 'dose': '#DIV/0!'"),
    "stray target": (CLEAN.replace("-3", "low"), "data row 3, column 'y': 'low'"),
    "units row": (CLEAN.replace("y\n", "y\nyears,mg,,cm\n"), "data row 1, column 'age': 'years'"),
    "mostly stray": (column(["<LOD"] * 9 + [1.5, 2.5]), "data row 1, column 'x': '<LOD'"),
    "thousands": (column(["1,250", "2,500"] * 4), "data row 1, column 'x': '1,250'"),
    "percent": (column(["5%", "10%"] * 4), "'5%' is not a plain number"),
    "point among commas": ("x;y\n0,5;1\n1,5;2\n1.250;3\n", "data row 3, column 'x': '1.250'"),
    "identifier": (column(f"id{i}" for i in range(9)), "'x' has 9 different values in 9 rows"),
    "minus sign": (CLEAN.replace("-3", "\u22123"), "data row 3, column 'y': .* not a plain number"),
    "empty cell": (CLEAN.replace("1.75", ""), "data row 2, column 'dose': the value is missing"),
    "NA": (CLEAN.replace("1.75", "NA"), "data row 2, column 'dose': the value is missing"),
    "NaN target": (CLEAN.replace("-3", "NaN"), "data row 3, column 'y': the value is missing"),
    "empty level": (CLEAN.replace("Oslo", "", 1), "row 2, column 'site': the value is missing"),
    "NA class": ("x,y\n1,a\n2,b\n3,NA\n4,a\n", "data row 3, column 'y': the value is missing"),
    "infinity": (CLEAN.replace("2.1", "-inf"), "data row 3, column 'dose': the value is infinite"),
    "short line": (CLEAN + "1,2\n", "line 6: the header has 4 fields, but this line has 2"),
    "long line": (CLEAN + "1,2,Oslo,4,5\n", "line 6: the header has 4 fields, but .* more"),
    "open quote": (CLEAN.replace("Oslo", '"Oslo', 1), "line 3: a quotation mark"),
    "repeated name": (CLEAN.replace("dose", "age"), "2 columns named 'age'"),
    "unnamed column": (CLEAN.replace("dose", ""), "column 2 has no name"),
    "no target": (CLEAN.replace(",y", ",z"), "no column 'y'.* 'age', 'dose', 'site', 'z'"),
    "only the target": ("y\n1\n2\n", "no column left"),
    "header only": ("a,b,y\n", "no rows"),
    "empty": ("", "is empty"),
    "Latin-1": (CLEAN.encode("latin-1"), "not UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8"),
    "endless line": ("x,y\n" + "1" * 2**22, "line of over"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_refused_with_cause_and_place(converted, text, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        converted(text)


@pytest.mark.parametrize("missing", ["refuse", "drop", "mean"])
def test_stray_text_far_down_is_never_a_category_or_a_gap(converted, small_batches, missing):
    with pytest.raises(InputError, match="data row 101, column 'x': 'oops'"):
        converted(column([1, 2] * 50 + ["oops"]), missing=missing)


@pytest.mark.parametrize(
    ("last", "dtype"), [(-128, "int8"), (128, "f4"), (0.5, "f4"), (0.1, "f8"), (2**24 + 1, "f8")]
)
def test_the_last_row_can_widen_the_type(converted, small_batches, last, dtype):
    store = converted(column([1] * 40 + [last]))
    assert store.source.dtype == dtype
    assert store.X[:, 0].tolist() == [1] * 40 + [last]


def test_rounding_happens_only_when_asked(converted):
    assert converted(CLEAN, float32=True).X.tolist() == np.float32(MATRIX).tolist()
    with pytest.raises(InputError, match="too large for float32"):
        converted(column([0.1, 1e39]), float32=True)


@pytest.mark.parametrize(("last", "reads"), [("a", 1), ("c", 2)])
def test_a_late_level_costs_one_more_read(converted, small_batches, monkeypatch, last, reads):
    calls, read = [], TableSchema.read
    monkeypatch.setattr(TableSchema, "read", lambda self: calls.append(1) or read(self))
    values = ["b", "a"] * 20 + [last]
    store = converted(column(values))
    assert len(calls) == reads
    assert store.X.tolist() == [[name == f"x={v}" for name in store.names] for v in values]
    assert store.names == (["x=b"] if last == "a" else ["x=a", "x=b", "x=c"])


def test_many_levels_are_stored_sparse(converted, tmp_path, small_batches):
    frame = pd.DataFrame({"n": np.arange(90) / 7, "t": [f"v{i % 30}" for i in range(90)], "y": 1})
    store = converted(frame.to_csv(index=False))
    expected = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", dtype=float)
    assert store.source.sparse
    assert store.names == list(expected)
    np.testing.assert_array_equal(store.X, expected)


def test_too_many_levels_are_refused_even_if_declared(converted, monkeypatch):
    monkeypatch.setattr(columns, "MAX_LEVELS", 5)
    with pytest.raises(InputError, match="more than 5 different values"):
        converted(column(range(6)), categorical="x")


def test_declared_categories_may_be_numbers_or_differ_in_case(converted):
    assert converted(column([1, 2, "3+"]), categorical="x").names == ["x=1", "x=2", "x=3+"]
    assert converted(column(["AA", "Aa", "aa"]), categorical="X").names == ["x=AA", "x=Aa", "x=aa"]


def test_a_few_numeric_names_among_categories_are_levels(converted):
    assert converted(column(["Golf", "500", "NA", "Polo"] * 3)).names == [
        f"x={level}" for level in ["500", "Golf", "NA", "Polo"]
    ]


def test_target_weight_and_dropped_columns(converted):
    store = converted(CLEAN, target="site", weight="dose", drop=["Y"])
    assert (store.names, store.X.tolist()) == (["age"], [[30], [41], [52], [63]])
    assert store.y.tolist() == ["Nîmes", "Oslo"] * 2
    assert store.weights.tolist() == [0.5, 1.75, 2.1, 10]
    with pytest.raises(InputError, match="data row 3, column 'y': a weight must not be negative"):
        converted(CLEAN, target="age", weight="y")
    with pytest.raises(InputError, match="no column 'dosis'"):
        converted(CLEAN, drop="dosis")


GAPS = "a,t,y\n1,u,1\n,v,2\n4,,3\n9,u,n/a\n2,v,5\n3,u,6\n"


def test_rows_with_gaps_are_dropped_on_request(converted, caplog):
    store = converted(GAPS, missing="drop")
    assert (store.X.tolist(), store.y.tolist()) == ([[1, 0], [2, 1], [3, 0]], [1, 5, 6])
    assert "Dropped 3 of the rows" in caplog.text


def test_gaps_take_the_mean_on_request(converted):
    store = converted(GAPS, missing="mean")
    assert store.names == ["a", "t=", "t=u", "t=v"]
    assert store.X[:, :2].tolist() == [[1, 0], [2.5, 0], [4, 1], [2, 0], [3, 0]]
    assert store.y.tolist() == [1, 2, 3, 5, 6]


def test_a_column_that_starts_empty_gets_its_kind_later(converted, small_batches):
    store = converted(column([""] * 40 + [1, 0.1]), missing="mean")
    assert store.X[:, 0].tolist() == [0.55] * 40 + [1, 0.1]


def test_awkward_names_and_paths_stay_data(converted, tmp_path):
    names = ['a"b', "c'); SELECT 1 --", "d,e", "f\ng", "C0"]
    frame = pd.DataFrame(np.arange(18.0).reshape(3, 6), columns=[*names, "y"])
    (tmp_path / "it's 1.csv").write_text("decoy")
    frame.to_csv(tmp_path / "it's [1].csv", index=False)
    frame.to_parquet(tmp_path / "it's *.parquet")
    for name in ["it's [1].csv", "it's *.parquet"]:
        store = converted(tmp_path / name)
        assert store.names == names
        np.testing.assert_array_equal(store.X, frame[names])


def test_gzip(converted):
    packed = gzip.compress(CLEAN.encode())
    assert converted(packed, name="data.csv.gz").X.tolist() == MATRIX
    long = gzip.compress(column(range(60_000)).encode())
    for cut in (packed[:-20], long[:-200]):
        with pytest.raises(InputError, match=r"data\.csv\.gz"):
            converted(cut, name="data.csv.gz")


def test_folders_and_globs_match_columns_by_name(converted, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    frame = pd.DataFrame({"a": np.float32([1.5, 2.5, 3.5]), "b": [True, False, True], "y": 0})
    frame[:1].to_parquet(folder / "part-2.parquet")
    frame.iloc[[2, 1], ::-1].set_axis(["p", "q"]).to_parquet(folder / "part-10.parquet")
    for source in (folder, folder / "*.parquet", [folder, folder / "part-2.parquet"]):
        store = converted(source)
        assert (store.names, store.X.tolist()) == (["a", "b=True"], [[1.5, 1], [3.5, 1], [2.5, 0]])
        assert store.source.dtype == np.float32
    frame.assign(c=1).to_parquet(folder / "part-11.parquet")
    with pytest.raises(InputError, match=r"part-11\.parquet has a column 'c'"):
        converted(folder)


def test_partition_folders_are_columns(converted, tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "site": list("uuvv"), "y": [5, 6, 7, 8]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"], index=False)
    store = converted(tmp_path / "parts")
    assert (store.names, store.X.tolist()) == (["a", "site=v"], [[1, 0], [2, 0], [3, 1], [4, 1]])


def test_a_folders_name_is_no_feature_of_all_its_files_and_replaces_no_column(converted, tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "site": ["u'=/", "u'=/", "v", None], "y": range(4)})
    (folder := tmp_path / "run=7" / "y=9").mkdir(parents=True)
    frame.to_parquet(folder, partition_cols=["site"], index=False)
    store = converted(folder, missing="drop")
    assert (store.names, store.y.tolist()) == (["a", "site=v"], [0, 1, 2])
    opened = open_dataset(folder, target="y", options=TableOptions(missing="drop"))
    assert opened.feature_names.tolist() == store.names


def test_parquet_faults_are_named(converted, tmp_path):
    pd.DataFrame({"a": [1, None], "y": [1, 2]}).to_parquet(tmp_path / "gap.parquet")
    with pytest.raises(InputError, match="data row 2, column 'a': the value is missing"):
        converted(tmp_path / "gap.parquet")
    with pytest.raises(InputError, match=r"cut\.parquet cannot be read"):
        converted((tmp_path / "gap.parquet").read_bytes()[:-9], name="cut.parquet")


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("statistics", [True, False])
def test_a_parquet_column_of_gaps_is_left_out_despite_its_type(
    converted, tmp_path, gap, statistics
):
    table = pa.table({"a": [1, 2], "b": pa.array([gap, gap], pa.float64()), "y": [3.0, 4.0]})
    pq.write_table(table, tmp_path / "t.parquet", write_statistics=statistics)
    assert converted(tmp_path / "t.parquet", missing="mean").names == ["a"]
    assert converted(tmp_path / "t.parquet", drop="b").X.tolist() == [[1], [2]]


@pytest.mark.parametrize("target", [0, 1, 3])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), (">f8", "F"), ("i2", "F")])
def test_npy_in_any_order_with_its_target_anywhere(converted, tmp_path, target, dtype, order):
    values = np.arange(20).reshape(5, 4)
    np.save(tmp_path / "m.npy", values.astype(dtype, order=order))
    result = converted(tmp_path / "m.npy", target=target)
    np.testing.assert_array_equal(result.X, np.delete(values, target, axis=1))
    np.testing.assert_array_equal(result.y, values[:, target])


def test_parquet_names_that_differ_in_case_or_padding(converted, tmp_path):
    frame = pd.DataFrame({"y": [1, 2], "Y": [3, 4]})
    frame.to_parquet(path := tmp_path / "data.parquet")
    store = converted(path, target="Y")
    assert (store.names, store.y.tolist()) == (["y"], [3, 4])
    frame.assign(**{"y ": [5, 6]}).to_parquet(path)
    with pytest.raises(InputError, match="2 columns named 'y'"):
        converted(path)


def test_the_budget_limits_the_readers_threads_and_columns(converted, tmp_path, monkeypatch):
    monkeypatch.setattr(duck, "core_count", lambda: 64)
    assert converted(CLEAN, memory="1MB").X.tolist() == MATRIX
    tables = [open_table(tmp_path / "data.csv", ["y"], size) for size in (10**6, 2 * 10**8, 10**10)]
    assert [table.threads for table in tables] == [1, 4, 64]
    wide = pd.DataFrame(np.ones((1, 8000))).to_csv(index=False)
    with pytest.raises(InputError, match=r"needs 6\d\d MB but memory is 200 MB"):
        converted(wide, target="0", memory="200MB")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak size from /proc")
def test_a_parquet_row_group_larger_than_the_budget_converts_within_it(tmp_path, run_python):
    values = np.arange(1_500_000.0) % 100
    table = pa.table({str(i): values for i in range(12)})
    options = {"row_group_size": len(values), "compression": "none", "use_dictionary": False}
    pq.write_table(table, tmp_path / "data.parquet", **options)
    script = """
import re, dprox.conversion, pandas  # Arrow loads pandas where it is installed
from dprox.data.tables.converting import in_process
from dprox.data.tables.readers import delimited
from dprox.data.tables.readers import parquet
peak = lambda: 1000 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
dprox.convert("data.parquet", "store", "0", memory="120MB")
print(peak() - before)
"""
    grown = int(run_python(script, cwd=tmp_path))
    assert grown < 120e6 < table.nbytes
    assert open_store(tmp_path / "store").matrix.shape == (len(values), 11)
    shutil.rmtree(tmp_path)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_every_float_survives_exactly(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("floats")
    (folder / "data.csv").write_text(column(values))
    assert Converted(convert(folder / "data.csv", folder / "s", "y")).X[:, 0].tolist() == values


def test_npy_with_its_target_in_a_column_or_a_file(converted, tmp_path, small_batches):
    values = np.asfortranarray(np.random.default_rng(0).standard_normal((40, 3)).astype(">f4"))
    labels = np.array(["a", "b"] * 20)
    np.save(tmp_path / "X.npy", values)
    np.save(tmp_path / "y.npy", labels)
    store = converted(tmp_path / "X.npy", target=1)
    assert (store.names, store.source.dtype) == (["0", "2"], np.float32)
    np.testing.assert_array_equal(np.insert(store.X, 1, store.y, axis=1), values)
    store = converted(tmp_path / "X.npy", target=tmp_path / "y.npy")
    np.testing.assert_array_equal(store.X, values)
    np.testing.assert_array_equal(store.y, labels)
    np.save(tmp_path / "y.npy", labels[1:])
    with pytest.raises(InputError, match=r"40 rows, but .* \(39,\)"):
        converted(tmp_path / "X.npy", target=tmp_path / "y.npy")


def test_a_pickled_npy_is_not_loaded(converted, tmp_path):
    np.save(tmp_path / "X.npy", np.array([[{}, 1]]))
    with pytest.raises(InputError, match="cannot be read"):
        converted(tmp_path / "X.npy", target=1)


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_agrees_with_scikit_learn(converted, tmp_path, small_batches, zero_based):
    X = sparse.random_array((60, 30), density=0.1, rng=0).toarray()
    X[:-1, 0], X[-1, 0], X[5] = 0, 1, 0
    path = str(tmp_path / "train")
    ids = np.arange(60)
    dump_svmlight_file(X, ids % 3 - 1, path, zero_based=zero_based, comment="a", query_id=ids)
    expected, labels = load_svmlight_file(path)
    store = converted(tmp_path / "train", target=None)
    np.testing.assert_array_equal(store.X, expected.toarray())
    np.testing.assert_array_equal(store.y, labels)
    assert store.encoding["first_index"] == (0 if zero_based else 1)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n  \n"])
def test_libsvm_as_people_save_it(converted, end):
    store = converted(f"\ufeff+1 3:2\t1:+.5{end}-1{end}-1  2:1e3", name="data.libsvm")
    assert (store.X.tolist(), store.y.tolist()) == (
        [[0.5, 0, 2], [0] * 3, [0, 1e3, 0]],
        [1, -1, -1],
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:x", "not a number"),
        ("1 2:", "not a number"),
        ("1 2", "index:value"),
        ("1,2 1:1", "label"),
        ("1:1 2:1", "label"),
        ("1 2:1 2:3", "twice"),
        ("1 2:nan", "missing or infinite"),
        ("1 -2:1", "not between"),
        ("1 99999999999:1", "not between"),
    ],
)
def test_a_bad_libsvm_line_is_named(converted, small_batches, line, message):
    with pytest.raises(InputError, match=f"line 31: .*{message}"):
        converted("1 1:1\n" * 30 + line + "\n1 1:1\n" * 5, name="data.libsvm")


def test_sources_and_stores_that_cannot_be_used(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    for source, store, message in [
        (tmp_path / "absent.csv", tmp_path / "s", "does not exist"),
        ("memory://data.csv", tmp_path / "s", "does not exist"),
        (tmp_path / "data.csv", tmp_path / "data.csv", "already exists"),
        (tmp_path / "data.csv", tmp_path / "absent" / "s", "not a writable folder"),
    ]:
        with pytest.raises(InputError, match=message):
            convert(source, store, "y")
    assert (tmp_path / "data.csv").read_text() == CLEAN
