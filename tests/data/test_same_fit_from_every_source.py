"""One matrix in every form gives scikit-learn's model, on threads and on a cluster."""

import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from scipy import sparse
from sklearn.linear_model import Lasso
from source_checks import mean_filled, write_anndata, write_plink, write_vcf

import dprox
from dprox.data.opening import open_matrix

ALPHA = 0.03
RNG = np.random.default_rng(0)
COUNTS = RNG.binomial(2, 0.2, (1701, 640)).astype(float)
COUNTS[::17, 2:400:50] = np.nan  # so that tiles of both types occur, and among the chosen columns
X = mean_filled(COUNTS)
Y = X[:, [2, 77, 639]] @ [1.0, -2.0, 1.5] + RNG.normal(size=len(X))
WEIGHTS = RNG.integers(0, 3, len(X))
COLUMNS = {f"x{at}": column for at, column in enumerate(X.T)}


def stored(**options):
    def write(path):
        zarr.create_array(path, data=X, **options)
        return path

    return write


def mapped(path):
    np.save(path.with_suffix(".npy"), X)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


def vcf(path):
    calls = np.stack([COUNTS.T > 0, 3 * (COUNTS.T > 1)], axis=2).astype(np.int8)
    calls[np.isnan(COUNTS.T)] = -1
    return write_vcf(path, calls, (100, 500, 2))


FORMS = {
    "Fortran": lambda _: np.asfortranarray(X),
    "big-endian": lambda _: X.astype(">f8"),
    "map": mapped,
    "CSR": lambda _: sparse.csr_array(X),
    "CSC": lambda _: sparse.csc_matrix(X),
    "Zarr": stored(chunks=(100, 640), compressors=None),
    "Zarr by columns": stored(chunks=(1701, 90)),
    "Zarr v2 grid": stored(chunks=(200, 300), zarr_format=2),
    "Zarr in memory": lambda _: zarr.create_array({}, data=X, chunks=(200, 640)),
    "zipped shards": lambda path: shutil.make_archive(
        path, "zip", stored(chunks=(200, 640), shards=(400, 640))(path)
    ),
    "AnnData CSR": lambda path: write_anndata(path, sparse.csr_array(X)),
    "AnnData CSC": lambda path: write_anndata(path, sparse.csc_array(X)),
    "PLINK": lambda path: write_plink(path, COUNTS),
    "VCF": vcf,
    "pandas": lambda _: pd.DataFrame(COLUMNS).astype({"x0": int}),
    "Polars": lambda _: pl.DataFrame(COLUMNS),
    "Dask frame": lambda _: dd.from_pandas(pd.DataFrame(COLUMNS), npartitions=3),
}


def reference(weights):
    return Lasso(ALPHA, tol=1e-12).fit(X.astype(float), Y, sample_weight=weights)


@pytest.fixture(scope="module")
def expected():
    return reference(WEIGHTS)


@pytest.fixture(params=["threads", "cluster"])
def executor(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(tmp_path, executor, expected, form):
    data = FORMS[form](tmp_path / "data")
    y = zarr.create_array(tmp_path / "y", data=Y, chunks=(250,))
    model = dprox.Lasso(ALPHA, tol=1e-12).fit(data, y, sample_weight=WEIGHTS.tolist())
    assert len(open_matrix(data).bounds) > 2
    assert np.count_nonzero(expected.coef_) > 3
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    np.testing.assert_allclose(np.asarray(model.predict(data)), expected.predict(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*samples have no value")
def test_samples_without_a_phenotype_are_not_fitted_but_are_predicted(tmp_path):
    path = write_plink(tmp_path / "set", COUNTS, np.where(WEIGHTS > 0, Y, -9))
    model, expected = dprox.Lasso(ALPHA, tol=1e-12).fit(path), reference(WEIGHTS > 0)
    np.testing.assert_allclose(model.predict(path), expected.predict(X), atol=1e-4)
    assert model.score(path) == pytest.approx(expected.score(X, Y, WEIGHTS > 0), abs=1e-5)
