"""Files as other programs write them give the right table, or a refusal that names the cause."""

import bz2
import gzip
import io
import subprocess
import sys
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from table_checks import column

from dprox.cli import main
from dprox.errors import InputError

FRAME = pd.DataFrame({"a": [1, 2, 3, 4], "y": [5, 6, 7, 8]})
CSV = FRAME.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("2,100.5,30.1,1\n3,99.5,31.5,0\n4,98.5,32.5,1\n2,97.5,30.5,0\n", "4"),
        ("4,100.5,30.1,1\n3,99.5,31.5,0\n", "4"),
        ("1.5,2.5,3\n2.5,3.5,7\n", "3"),
        ("1.5,2.5,0\n2.5,3.5,1\n", "9"),
        ("M,0.45,7\nF,0.35,3\nM,0.5,9\n", "3"),
        ("5.1,3.5,yes\n4.9,3.0,no\n4.7,3.2,yes\n", "yes"),
        ("red,big,yes\nblue,small,no\nred,small,yes\nblue,big,no\n", "yes"),
        ("5,1;3,5;2\n4,9;3,0;3\n", "3"),
    ],
)
def test_a_data_row_never_becomes_the_header(converted, text, target):
    with pytest.raises(InputError, match="no header"):
        converted(text, target)


@pytest.mark.parametrize("names", ["0,1,2", "1,2,3", "2019,2020,2021", "x,2020,2", "0,1,y"])
def test_names_may_be_numbers(converted, names):
    *features, target = names.split(",")
    store = converted(f"{names}\n0,1,1\n1,0,2\n", target)
    assert (store.names, store.y.tolist()) == (features, [1, 2])


def test_a_position_is_not_looked_for_among_the_data(converted):
    with pytest.raises(InputError, match=r"no column '2'\. It starts with 'a', 'y'.* not a pos"):
        converted(CSV, "2")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_underscore_is_no_digit_separator(converted, tmp_path, suffix):
    frame = pd.DataFrame({"age": ["18_24", "5_9"] * 2, "n": [1.5, 2, 3, 4], "y": 0})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)
    assert converted(path).names == ["n", "age=5_9"]
    with pytest.raises(InputError, match="row 3, column 'x': '1_0' is not a plain number"):
        converted(column([1, 2, "1_0"]))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,254.62", "950", "1,250", "-1,000,000"], [1254.62, 950, 1250, -1e6]),
        (["1.254,62", "950", "1.250", "0,5"], [1254.62, 950, 1250, 0.5]),
        (["1\u00a0254,620", "1 250"], [1254.62, 1250]),
        (["1'254.62", "3"], [1254.62, 3]),
        (["7"] * 300 + ["1,254.62"], [7] * 300 + [1254.62]),
    ],
)
def test_thousands_separators(converted, cells, values):
    assert converted(column(cells)).X[:, 0].tolist() == values


@pytest.mark.parametrize("cell", ["1,250", "12,54.6"])
def test_a_doubtful_comma_is_refused(converted, cell):
    with pytest.raises(InputError, match=f"'{cell}' is not a plain number"):
        converted(column([1.5, 2.5, cell]))


def test_a_bare_na_among_quoted_text_is_missing(converted):
    rows = ['"FR",1', "NA,2", '"NA",3', "NA,NA", ",", '"FR",5', '"NA",6']
    store = converted("\n".join(['"land","y"', *rows]), missing="drop")
    assert (store.names, store.y.tolist()) == (["land=NA"], [1, 3, 5, 6])
    assert converted("land,y\nFR,1\nNA,2\n").names == ["land=NA"]


@pytest.mark.parametrize("other", ["book keeper", "Bookkeeper", "bookkeeper."])
def test_similar_levels_stay_apart_and_are_pointed_out(converted, caplog, other):
    store = converted(column(["bookkeeper", other, "cook"] * 2))
    assert store.names == [f"x={level}" for level in sorted(["bookkeeper", other, "cook"])]
    assert f"'bookkeeper' and {other!r}" in caplog.text


@pytest.mark.parametrize("drop", [[], ["t"]])
def test_stray_quotes_join_no_rows(converted, drop):
    text = 'a,t,y\n1,"x,1\n2,k,2\n3,z",3\n4,"k",4\n' + "5,k,5\n" * 4
    store = converted(text.replace(",", "\t"), name="t.tsv", drop=drop)
    assert store.y.tolist() == [1, 2, 3, 4, 5, 5, 5, 5]
    assert store.names == (["a"] if drop else ["a", 't="x', "t=k", 't=z"'])
    with pytest.raises(InputError, match="a stray quotation mark before 'x,1' joins"):
        converted(text, drop=drop)


@pytest.mark.parametrize("sep", [",", "\t"])
def test_quoted_text_may_span_lines(converted, sep):
    levels = ["High St, 2\nLeeds, UK", 'a\t"b"']
    store = converted(FRAME.assign(t=levels * 2).to_csv(index=False, sep=sep), categorical="t")
    assert (store.names, store.y.tolist()) == (["a", f"t={levels[1]}"], [5, 6, 7, 8])


def test_a_backslash_may_escape_a_quote_or_be_plain(converted):
    levels = ['1\\" pipe', '2\\"', '3\\", bent']
    assert converted(column(levels * 2)).names == ['x=1" pipe', 'x=2"', 'x=3", bent']
    assert converted(column(["C:\\", "D:\\"] * 2) + " \n").names == ["x=D:\\"]
    assert converted('"size in \\"",y\n1,1\n2,2\n').names == ['size in "']


def test_a_header_that_is_one_name_short_is_refused(converted):
    with pytest.raises(InputError, match="line 2: the header has 2 fields, but this line has more"):
        converted('"a","y"\n"1",2,3\n"2",5,6\n')


@pytest.mark.parametrize("odd", ["  \n", "-1,u,-1\r\n", '-1,"u\\"",-1\n'])
def test_an_oddity_far_down_loses_and_repeats_no_row(converted, tmp_path, monkeypatch, odd):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lines = [f"{i},u,{i}\n" for i in range(300_000)]
    store = converted("a,t,y\n" + "".join([*lines[:-5], odd, *lines[-5:]]))
    np.testing.assert_array_equal(store.y[store.y >= 0], np.arange(300_000))
    assert len(store.y) == 300_000 + bool(odd.strip())
    assert not list(tmp_path.glob("dprox-*"))


@pytest.mark.parametrize("at", [-6, -2, 12])
def test_a_damaged_gzip_file_is_refused(converted, at):
    packed = bytearray(gzip.compress(column(range(40_000)).encode()))
    packed[at] ^= 0xFF
    with pytest.raises(InputError, match="damaged gzip"):
        converted(bytes(packed), name="t.csv.gz")


def test_all_problems_come_in_one_message(converted, small_batches):
    rows = [f"{i},{i},id{i},1,{i}" for i in range(60)]
    rows[2], rows[30], rows[45] = ",2,id2,1,2", "30,oops,id30,1,30", "?!,45,id45,-1,45"
    with pytest.raises(InputError, match="6 problems") as caught:
        converted("\n".join(["a,b,id,w,y", *rows, "1,2"]), weight="w")
    for part in [
        "row 3, column 'a': the value is missing",
        "row 46, column 'a': '?!'",
        "row 31, column 'b': 'oops'",
        "row 46, column 'w': a weight",
        "line 62: the header has 5 fields",
        "'id' has 60 different values",
    ]:
        assert part in str(caught.value)


def test_many_problems_of_a_kind_are_listed_by_column(converted):
    with pytest.raises(InputError, match=r"7 problems.*Also missing values: 'f', 'g'\.$"):
        converted("a,b,c,d,e,f,g,y\n1,1,1,1,1,1,1,1\n,,,,,,,2\n")


def test_a_pandas_index_is_a_feature_only_on_request(converted, tmp_path):
    frame = FRAME.assign(id=[9, 3, 7, 1], site=list("uuvv")).set_index(["id", "site"])
    frame.to_parquet(path := tmp_path / "t.parq")
    assert converted(path).names == converted(path, drop="id").names == ["a"]
    assert converted(path, categorical="site").names == ["a", "site=v"]
    saved_twice = pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv()
    assert converted(saved_twice).names == ["a"]


def test_a_jobs_leftovers_and_empty_parts_are_skipped(converted, tmp_path):
    (folder := tmp_path / "_t" / "_temporary").mkdir(parents=True)
    (folder / "part-9.csv").write_text(CSV)
    parts = {"_SUCCESS": "{}", "0.csv": "", "1.csv": "a,y\n", "2.csv": CSV, "3.csv": '""\n'}
    for name, text in parts.items():
        (folder.parent / name).write_text(text)
    root = folder.parent
    pd.DataFrame().to_parquet(root / "4.parquet")
    for source in (root, root / "*", root / "**" / "*.csv", sorted(root.iterdir())):
        assert converted(source).y.tolist() == [5, 6, 7, 8]


def test_linked_partitions_are_followed_once_and_must_exist(converted, tmp_path):
    for name in ("t/p=1", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        FRAME.to_parquet(tmp_path / name / "a.parquet")
    (tmp_path / "t/p=2").symlink_to("../elsewhere")
    (tmp_path / "t/p=1/up").symlink_to("..")
    assert converted(tmp_path / "t").X[:, 1].tolist() == [1] * 4 + [2] * 4
    (tmp_path / "t/p=3").symlink_to("../gone")
    with pytest.raises(InputError, match=r"p=3 is a link to \.\./gone"):
        converted(tmp_path / "t")


def test_csv_partitions_are_columns(converted, tmp_path):
    table = pa.table(FRAME.assign(site=list("uuvv")))
    options = {"partitioning": ["site"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, tmp_path / "t", format="csv", **options)
    assert converted(tmp_path / "t").X.tolist() == [[1, 0], [2, 0], [3, 1], [4, 1]]
    assert converted(tmp_path / "t", target="site").y.tolist() == list("uuvv")


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Ice")],
)
def test_a_table_with_a_log_of_live_files_is_refused(converted, tmp_path, log, name):
    for path in (root := tmp_path / "t") / log, root / "p=1/a.parquet":
        path.parent.mkdir(parents=True)
        FRAME.to_parquet(path)
    for source in (root, root / "p=1", root / "*/*.parquet"):
        with pytest.raises(InputError, match=name):
            converted(source)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("sheet1.xml", CSV)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", zipped(), "an Excel workbook"),
        ("t.csv", zipped(), "a zip archive or an Excel workbook"),
        ("t.csv.bz2", bz2.compress(CSV.encode()), "bzip2"),
        ("t.jsonl", '{"a": 1, "y": 2}', "JSON"),
        ("t.bin", bytes(range(200, 220)) + bytes(9), "a binary file"),
        ("t.csv", "a,一,y\n1,2,3\n".encode("utf-16"), "not UTF-8 text"),
        ("t.csv", CSV.encode("utf-32"), "not UTF-8 text"),
    ],
    ids=range(7),
)
def test_an_unsupported_format_is_named(converted, name, content, message):
    with pytest.raises(InputError, match=f"{message}.*not supported"):
        converted(content, name=name)


def test_a_part_in_another_compression_is_not_left_out(converted, tmp_path):
    (tmp_path / "t").mkdir()
    for name in ("1.csv", "2.csv.xz"):
        FRAME.to_csv(tmp_path / "t" / name, index=False)
    with pytest.raises(InputError, match=r"2\.csv\.xz is compressed with xz"):
        converted(tmp_path / "t")


def test_parquet_parts_without_a_suffix_are_read_and_zipped_parts_refused(converted, tmp_path):
    (folder := tmp_path / "t").mkdir()
    for name in ("000000_0", "000001_0.parquet"):
        FRAME.to_parquet(folder / name)
    (folder / "README").write_text("Two parts.")
    assert converted(folder).y.tolist() == [5, 6, 7, 8] * 2
    FRAME.to_csv(folder / "2.csv.zip", index=False)
    with pytest.raises(InputError, match=r"2\.csv\.zip is a zip archive"):
        converted(folder)


def test_a_folder_of_notes_is_no_iceberg_table(converted, tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "data.metadata.json").write_text("{}")
    assert converted(CSV).y.tolist() == [5, 6, 7, 8]


def test_spaces_as_separators_are_named(converted):
    with pytest.raises(InputError, match=r"starts with 'a y'\..*not spaces"):
        converted("a y\n1 2\n3 4\n")


def test_conversion_does_not_load_numba():
    code = "import sys, dprox.conversion; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_file_that_shows_no_notation_follows_the_first(converted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    parts = {"first": "1,5", "comma": "1,250", "point": "1.250", "plain": "0.25"}
    for name, cell in parts.items():
        (tmp_path / f"{name}.csv").write_text(f"a;y\n{cell};1\n7;2\n")
    store = converted(["first.csv", "comma.csv", "plain.csv"])
    assert store.X[:, 0].tolist() == [1.5, 7, 1.25, 7, 0.25, 7]
    with pytest.raises(InputError, match=r"'1\.250' .* decimals or thousands"):
        converted(["first.csv", "point.csv"])
    assert main(["fit", "first.csv", "--target", "y", "--alpha", "0.01", "--out", "m"]) == 0
    assert main(["predict", "m", "point.csv", "--out", "p.csv"]) != 0
    assert "decimals or thousands" in capsys.readouterr().err
