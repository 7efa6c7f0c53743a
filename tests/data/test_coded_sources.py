"""Tables of numbers and level codes, in memory and in stores."""

import numpy as np
import pytest
import zarr
from scipy.sparse import csr_array
from sklearn.linear_model import Lasso
from source_checks import check_source

import dprox
from dprox.data.matrices.coded import CodedMatrix, code_dtype
from dprox.data.matrices.coded_source import CodedSource
from dprox.data.store import write_store
from dprox.data.store.reading import open_store
from dprox.errors import InputError


def table(sizes, n_numeric=2, rows=200):
    random = np.random.default_rng(0)
    numbers = random.standard_normal((rows, n_numeric), np.float32)
    codes = (np.add(sizes, 1) * random.random((rows, len(sizes))) ** 3).astype(code_dtype(sizes))
    matrix = CodedMatrix(numbers, codes, sizes)
    coef = random.normal(size=matrix.shape[1]) * (random.random(matrix.shape[1]) < 0.3)
    return matrix, matrix @ coef + random.normal(size=rows)


def stored(path, matrix, y):
    batches = ((matrix[k : k + 70], y[k : k + 70]) for k in range(0, len(y), 70))
    return write_store(path / "table.zarr", batches, chunk_bytes=1000)


@pytest.mark.parametrize(("sizes", "n_numeric"), [((1, 3), 2), ((40, 1, 200), 2), ((90, 7), 0)])
def test_sources_hold_the_rows(tmp_path, sizes, n_numeric):
    matrix, y = table(sizes, n_numeric)
    check_source(CodedSource(matrix), matrix.toarray())
    check_source(open_store(stored(tmp_path, matrix, y)).matrix, matrix.toarray())


@pytest.mark.parametrize(("levels", "each"), [(3, 1), (255, 1), (256, 2), (70_000, 4)])
def test_a_stored_value_is_one_small_integer(tmp_path, levels, each):
    matrix, y = table((levels, 2), 0)
    path = write_store(tmp_path / "table.zarr", [(matrix, y)])
    assert open_store(path).matrix.describe()["stored_bytes"] == 200 * 2 * each
    assert zarr.open_group(path).attrs["dprox"]["version"] == 2


def test_a_stray_code_is_damage(tmp_path):
    path = stored(tmp_path, *table((40, 9)))
    zarr.open_array(path / "X" / "codes")[150, 1] = 10
    with pytest.raises(InputError, match="categorical column 1 has a code above 9"):
        dprox.Lasso(alpha=0.1).fit(path)


def test_batches_must_share_their_levels(tmp_path):
    with pytest.raises(InputError, match="other columns or levels from row 200"):
        write_store(tmp_path / "table.zarr", [table((4, 9)), table((9, 4))])


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_the_fit_is_that_of_the_indicators(tmp_path, memory):
    matrix, y = table((250, 1, 200, 30), rows=3000)
    expected = Lasso(alpha=1e-3, tol=1e-12).fit(csr_array(matrix.toarray().astype(float)), y)
    model = dprox.Lasso(alpha=1e-3, tol=1e-10, memory=memory).fit(stored(tmp_path, matrix, y))
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)


def test_offsets_folds_and_groups_are_stored(tmp_path):
    matrix, y = table((4, 9))
    folds, groups = np.array(["train", "test"] * 100), np.arange(200) // 7
    dataset = open_store(write_store(tmp_path / "t.zarr", [(matrix, y, None, -y, folds, groups)]))
    found = dataset.vectors["offset"], dataset.folds, dataset.groups
    for vector, expected in zip(found, (-y, folds, groups), strict=True):
        np.testing.assert_array_equal(vector[0:200], expected)


def test_a_cluster_gives_the_same_fit(tmp_path, client):
    matrix, y = table((250, 1, 200, 30), rows=3000)
    expected = Lasso(alpha=1e-2, tol=1e-12).fit(matrix.toarray().astype(float), y)
    for X in (stored(tmp_path, matrix, y), CodedSource(matrix)):
        model = dprox.Lasso(alpha=1e-2, tol=1e-10).fit(X, y)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
