"""pandas, Polars and Dask data frames."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from source_checks import check_source, read_all

from dprox.data.opening import open_dataset, open_matrix
from dprox.errors import InputError

COLUMNS = {"a": [1.5, 2.5, 3.5], "b": [1, 2, 2**40 + 1], "c": [True, False, True]}
MAKERS = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "dask": lambda columns: dd.from_pandas(pd.DataFrame(columns).convert_dtypes(), npartitions=2),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@each_kind
def test_mixed_columns_keep_their_values_and_names(make):
    dataset = open_dataset(make(COLUMNS))
    np.testing.assert_array_equal(read_all(dataset.matrix).T, list(COLUMNS.values()))
    assert dataset.feature_names.tolist() == list(COLUMNS)


@each_kind
def test_a_column_can_be_the_target(make):
    frame = make(COLUMNS)
    named, given = open_dataset(frame, target="a"), open_dataset(frame, frame["a"])
    assert named.feature_names.tolist() == ["b", "c"]
    for dataset in (named, given, open_dataset(frame, frame[["a"]])):
        assert np.asarray(dataset.vectors["target"][1:]).tolist() == [2.5, 3.5]
    with pytest.raises(InputError, match="no column 'z'"):
        open_dataset(frame, target="z")


@each_kind
def test_missing_values_become_nan(make):
    source = open_matrix(make({"a": [1, None], "b": [None, True]}))
    np.testing.assert_array_equal(read_all(source), [[1, np.nan], [np.nan, 1]])


@each_kind
def test_text_is_judged_by_its_content_as_in_a_file(make, caplog):
    assert read_all(open_matrix(make({"d": ["1", " 2", "1,234.5"]}))).T.tolist() == [[1, 2, 1234.5]]
    assert "The text in 'd' is read as numbers" in caplog.text
    with pytest.raises(InputError, match=r"row 1, column 'd'.* not in ISO form"):
        open_matrix(make({**COLUMNS, "d": ["01/02/2024"] * 3}))


def test_category_codes_are_not_taken_for_numbers():
    dataset = open_dataset(pd.DataFrame({"a": [1, 2, 5]}, dtype="category"))
    assert dataset.feature_names.tolist() == ["a=1", "a=2", "a=5"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_decimals_are_numbers(make):
    check_source(open_matrix(make({"a": [Decimal("1.5")]})), np.array([[1.5]]))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_series_and_empty_frames_are_refused(make):
    with pytest.raises(InputError, match="Reshape your data"):
        open_matrix(make(COLUMNS)["a"])
    with pytest.raises(InputError, match="0 sample"):
        open_matrix(make({"a": []}))


def test_a_frame_on_one_array_is_read_in_place():
    X = np.ones((5, 3))
    dataset = open_dataset(pd.DataFrame(X, copy=False))
    assert np.shares_memory(next(dataset.matrix.tiles(0, 5, 5)), X)
    assert dataset.feature_names is None


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("shape", "transposed"), [((9000, 60), False), ((900, 300), True)])
def test_large_frames_read_as_themselves(make, shape, transposed):
    X = np.random.default_rng(0).integers(0, 99, shape)
    types = ["f4", "i2", "u1"]
    source = open_matrix(make({f"x{at}": x.astype(types[at % 3]) for at, x in enumerate(X.T)}))
    assert (source.transposed, source.dtype) == (transposed, np.float32)
    check_source(source, X, 700)


def test_a_mixed_frame_is_not_copied_whole(traced_peak):
    frame = pd.DataFrame({f"x{at}": np.ones(500_000, "fi"[at % 2]) for at in range(20)})
    total, peak = traced_peak(
        lambda: sum(tile.sum() for tile in open_matrix(frame).tiles(0, len(frame), 1000))
    )
    assert total == frame.size
    assert peak < frame.memory_usage().sum() / 3
