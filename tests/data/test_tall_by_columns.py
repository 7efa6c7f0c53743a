"""Tall data that is stored by columns is read by rows: in few passes, and within the budget."""

import numpy as np
import pytest
import zarr
from scipy import sparse
from source_checks import check_source, write_sparse

import dprox
from dprox import InputError
from dprox.data import scratch
from dprox.data.opening import open_dataset, open_matrix
from dprox.errors import DproxError
from dprox.fit.planning import oriented
from dprox.fit.request import Settings


def tall(n_rows, n_columns=6):
    """Half of the entries are zeros, as are one column and a long run of rows."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    X[random.random(X.shape, np.float32) < 0.5] = 0
    X[:, 2] = X[n_rows // 4 : n_rows // 2] = 0
    return X


def npy(path, X):
    np.save(path / "X.npy", np.asfortranarray(X))
    return path / "X.npy"


def npz(path, X):
    sparse.save_npz(path / "X.npz", sparse.csc_array(X), compressed=False)
    return path / "X.npz"


def unsorted(path, X):
    matrix = sparse.csc_array(X[::-1])
    return sparse.csc_array((matrix.data, len(X) - 1 - matrix.indices, matrix.indptr), X.shape)


def in_zarr(path, X):
    return write_sparse(zarr.open_group(path / "X.zarr", mode="w"), sparse.csc_array(X), 50_000)


def raw_zarr(path, X):
    options = {"chunks": (30_001, 4), "order": "F", "compressors": None, "zarr_format": 2}
    return zarr.create_array(path / "X.zarr", data=X, **options)


LAYOUTS = {
    "npy": npy,
    "map": lambda path, X: np.load(npy(path, X), mmap_mode="r"),
    "raw Zarr": raw_zarr,
    "CSC": lambda path, X: sparse.csc_array(X),
    "unsorted CSC": unsorted,
    "CSC npz": npz,
    "CSC Zarr": in_zarr,
}


@pytest.mark.parametrize("size", [900, 70_000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_reads_as_itself_by_rows(tmp_path, layout, size):
    X = tall(100_003)
    source = open_matrix(LAYOUTS[layout](tmp_path, X))
    assert not source.transposed
    check_source(source, X, size)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fit_takes_few_passes_within_the_budget(tmp_path, layout, traced_peak):
    X = tall(1_000_000, 10)
    y = X @ np.linspace(-2, 2, 10) + np.random.default_rng(1).normal(size=len(X))
    expected = dprox.Lasso(0.1).fit(X, y).coef_
    dprox.Lasso(0.1).fit(LAYOUTS[layout](tmp_path, X[:200_000]), y[:200_000])  # compiles
    (folder := tmp_path / "whole").mkdir()
    source = open_matrix(LAYOUTS[layout](folder, X))
    model, peak = traced_peak(lambda: dprox.Lasso(0.1, memory="20MB").fit(source, y))
    assert model.n_passes_ <= 3
    assert peak < 20e6 < source.nbytes
    np.testing.assert_allclose(model.coef_, expected, atol=1e-6)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("dtype", ["i8", "u1", "?"])
def test_duplicate_entries_are_added_and_the_users_arrays_stay(dtype, shuffled):
    random = np.random.default_rng(0)
    rows = random.integers(150_000, size=(3, 40_000))
    rows = (rows if shuffled else np.sort(rows)).ravel()
    X = sparse.csc_array(
        (np.ones(len(rows), dtype), rows.copy(), 40_000 * np.arange(4)), (150_000, 3)
    )
    check_source(open_matrix(X), X.toarray(), 20_000)
    np.testing.assert_array_equal(X.indices, rows)


@pytest.mark.parametrize(("memory", "by_columns"), [("16MB", False), ("1GB", True)])
def test_many_dense_columns_are_read_as_stored_if_the_budget_allows(tmp_path, memory, by_columns):
    dataset = open_dataset(npy(tmp_path, np.ones((5000, 600), np.int8)))
    assert oriented(dataset, Settings(memory=memory)).matrix.transposed == by_columns


def test_many_sparse_columns_stay_columns():
    X = sparse.random_array((200_000, 20_000), density=1e-5, format="csc", rng=0)
    assert open_matrix(X).transposed


def test_without_room_for_scratch_it_is_read_by_columns(tmp_path, monkeypatch):
    X = tall(100_000)
    opened_before = open_matrix(unsorted(tmp_path, X))
    monkeypatch.setattr(scratch, "DISK_RESERVE", 2**62)
    assert open_matrix(unsorted(tmp_path, X)).transposed
    with pytest.raises(DproxError, match=r"scratch folder .* \(no room\)"):
        opened_before.take(np.arange(1))


def test_a_stray_index_in_a_store_is_refused(tmp_path):
    group = in_zarr(tmp_path, tall(100_000))
    group["indices"][7] = 100_000
    with pytest.raises(InputError, match="index outside 0 to 99999"):
        open_matrix(group).take(np.arange(1))
