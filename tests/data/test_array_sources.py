"""NumPy arrays, memory maps and SciPy's sparse matrices."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from source_checks import check_source, read_all

from dprox.data.layout import BLOCK_BYTES, even_bounds
from dprox.data.opening import open_dataset, open_matrix
from dprox.errors import InputError

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">f4", ">i2", "O"]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="maps are traced to files on Linux")


def counts(rows, columns):
    return np.random.default_rng(0).integers(0, 3, (rows, columns))


@pytest.mark.parametrize("dtype", DTYPES)
@given(st.integers(1, 30), st.integers(1, 9), st.sampled_from(list(LAYOUTS)), st.integers(1, 40))
def test_any_array_reads_as_itself(dtype, rows, columns, layout, size):
    X = LAYOUTS[layout](counts(rows, columns).astype(dtype))
    X.flags.writeable = False
    check_source(open_matrix(X), X.astype(float), size)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "u4"])
def test_extreme_integers_keep_their_value(dtype):
    X = np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    assert read_all(open_matrix(X)).tolist() == X.tolist()


@pytest.mark.parametrize(("shape", "transposed"), [((5003, 70), False), ((70, 5003), True)])
def test_fortran_order_is_swept_by_columns_when_wide(shape, transposed):
    X = np.asfortranarray(counts(*shape), np.float32)
    source = open_matrix(X)
    assert source.transposed == transposed
    assert np.shares_memory(next(source.tiles(0, 9, 4)), X) == transposed
    check_source(source, X, 2000)
    np.testing.assert_array_equal(next(source.tiles(0, 5003, 5003)), X.T if transposed else X)


@pytest.mark.parametrize("dtype", ["?", ">f8", "i8", "f8"])
def test_no_whole_copy_is_made(dtype, traced_peak):
    # A tenth of this is well above what the threads of an idle cluster may allocate meanwhile.
    X = np.ones((100_000, 100), dtype)
    total, peak = traced_peak(
        lambda: sum(int(tile.sum()) for tile in open_matrix(X).tiles(0, len(X), 100))
    )
    assert total == X.size
    assert peak < X.nbytes / 10


@pytest.mark.parametrize(
    ("nbytes", "blocks"), [(999_000, 1), (1 << 20, 4), (50 << 20, 8), (100 * BLOCK_BYTES, 100)]
)
def test_blocks_are_few_but_enough_to_share(nbytes, blocks):
    assert len(even_bounds(10_000, nbytes)) - 1 == blocks


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_fingerprint_follows_every_value(convert):
    X = counts(3000, 100)
    before = open_matrix(convert(X)).fingerprint()
    assert open_matrix(convert(X)).fingerprint() == before
    X[1234, 56] += 1
    assert open_matrix(convert(X)).fingerprint() != before


@linux
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f4", ">i8"])
def test_a_map_is_read_through_its_file(tmp_path, order, dtype):
    X = counts(3000, 200).astype(dtype, order)
    np.save(tmp_path / "X.npy", X)
    part = np.s_[1000:] if order == "C" else np.s_[:, 50:]
    source = open_matrix(np.asarray(np.load(tmp_path / "X.npy", mmap_mode="r")[part]))
    assert not source.resident
    check_source(source, X[part], 500)
    check_source(open_matrix(tmp_path / "X.npy"), X, 500)


@pytest.mark.parametrize("case", ["private change", "unflushed change", "replaced", "deleted"])
def test_a_map_gives_its_own_values_whatever_its_file_holds(tmp_path, case):
    path = tmp_path / "X.npy"
    np.save(path, counts(3000, 100))
    X = np.load(path, mmap_mode="c" if case == "private change" else "r+")
    X[5] = 77
    if case == "replaced":
        np.save(tmp_path / "other.npy", np.zeros(X.shape))
        os.replace(tmp_path / "other.npy", path)
    if case == "deleted":
        path.unlink()
    np.testing.assert_array_equal(read_all(open_matrix(X)), X)


@linux
def test_a_file_cut_short_under_a_map_is_named(tmp_path):
    np.save(tmp_path / "X.npy", counts(3000, 100))
    source = open_matrix(tmp_path / "X.npy")
    os.truncate(tmp_path / "X.npy", 100_000)
    with pytest.raises(InputError, match=r"X\.npy is truncated"):
        read_all(source)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "lil_matrix"])
@given(st.integers(1, 30), st.integers(1, 9), st.sampled_from(["?", "i1", "i8", "f4", "f8"]))
def test_any_sparse_matrix_reads_as_itself(kind, rows, columns, dtype):
    X = counts(rows, columns).astype(dtype)
    source = open_matrix(getattr(sparse, kind)(X))
    assert source.transposed == kind.startswith("csc")
    check_source(source, X)


@pytest.mark.parametrize("indices", [[2, 0, 1, 2, 0], [2, 0, 2, 1, 1]])
@pytest.mark.parametrize("index", [np.uint8, np.int32, np.int64])
def test_an_untidy_sparse_matrix_is_read_but_not_changed(indices, index):
    X = sparse.csr_array((np.arange(1.0, 6), indices, [0, 3, 3, 5]), (3, 3))
    expected = X.toarray()
    X.indices = X.indices.astype(index)
    source = open_matrix(X)
    check_source(source, expected, 2)
    for tile in source.tiles(0, 3, 3):
        tile.sort_indices()
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 3, 4, 5], indices)


def test_sparse_blocks_balance_entries_and_share_memory():
    X = sparse.vstack([np.ones((800, 500)), sparse.eye(100_000, 500)], format="csr")
    source = open_matrix(X)
    sizes = np.diff(12 * X.indptr[source.bounds] + 4 * source.bounds)
    assert sizes.max() < 1.05 * sizes.min()
    assert np.shares_memory(next(source.tiles(3, 5, 2)).data, X.data)


@pytest.mark.parametrize(("member", "value"), [("indices", 3), ("indices", -1), ("indptr", 9)])
def test_a_damaged_sparse_matrix_is_refused(member, value):
    X = sparse.eye_array(3, format="csr")
    getattr(X, member)[1] = value
    with pytest.raises(InputError, match="X is damaged"):
        open_matrix(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((2, 2, 2)), "got 3D"),
        (sparse.coo_array(np.ones(3)), "Reshape your data"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required"),
        (np.ones((2, 2), complex), "Complex data not supported"),
        ([["a", "b"]], "not strings"),
        (np.array([[1, "b"]], object), "could not convert string to float: 'b'"),
        ([[1, 2], [3]], "not a rectangular array"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), r"masked value at \[1, 0\]"),
        ("nowhere.zarr", "nowhere.zarr"),
        (__file__, "the header has 1 fields"),
    ],
)
def test_bad_matrices_are_refused(X, message):
    with pytest.raises(InputError, match=message):
        read_all(open_matrix(X))


def test_vectors_come_in_any_form():
    dataset = open_dataset([[1], [2]], [[3], [4]], sample_weight=2, offset=(5, 6))
    vectors = {role: vector[:].tolist() for role, vector in dataset.vectors.items()}
    assert vectors == {"target": [3, 4], "weight": [2, 2], "offset": [5, 6]}
    assert open_dataset(dataset, np.eye(2)).vectors["target"].shape == (2, 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": [1, 2, 3]}, "X has 2 rows and y has 3"),
        ({"offset": [1]}, "X has 2 rows and offset has 1"),
        ({"sample_weight": np.eye(2)}, "sample_weight should be a 1d array"),
        ({"y": [1j, 2]}, "Complex data not supported"),
        ({"y": sparse.eye(2)}, "dense data is required"),
        ({"target": "price"}, "no named columns"),
    ],
)
def test_bad_vectors_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        open_dataset(np.eye(2), **given)


def test_arrays_open_without_heavy_libraries():
    script = (
        "import sys; from dprox.data.opening import open_dataset; open_dataset([[1]], [1]);"
        "assert not {'zarr', 'dask', 'pandas', 'polars', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
