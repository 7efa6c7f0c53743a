from contextlib import closing

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dprox
from dprox.data import scratch
from dprox.data.dask import arrays as dask_arrays
from dprox.data.dask.block_graphs import cut_graphs
from dprox.data.opening import open_dataset, open_matrix
from dprox.engine.execution.executors import open_executor
from dprox.errors import InputError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 400))
Y = X[:, :3].sum(axis=1) + RANDOM.normal(size=60)


def chunkings(length):
    cuts = st.lists(st.integers(0, length), max_size=6)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), length]).tolist()))


def dense(tile):
    return tile.toarray() if sp.issparse(tile) else tile


@given(chunkings(60), chunkings(400), chunkings(60), st.booleans())
def test_block_graphs_give_each_blocks_rows_however_the_arrays_are_chunked(
    rows, columns, own, sparse
):
    values = da.from_array(sp.csr_array(X) if sparse else X, chunks=(rows, columns), asarray=False)
    bounds = open_matrix(values).bounds
    graphs = cut_graphs({"X": values, "y": da.from_array(Y, chunks=(own,))}, bounds).block_graphs
    blocks = [graph.compute() for graph in graphs]
    np.testing.assert_array_equal(np.vstack([dense(block["X"]) for block in blocks]), X)
    assert [len(block["y"]) for block in blocks] == np.diff(bounds).tolist()
    np.testing.assert_array_equal(np.concatenate([block["y"] for block in blocks]), Y)


def test_it_can_be_read_without_an_executor():
    source = open_matrix(da.from_array(X.astype(">f4"), chunks=(7, 90)))
    np.testing.assert_array_equal(np.vstack(list(source.tiles(3, 50, 4))), X[3:50].astype("f4"))
    np.testing.assert_array_equal(source.take(np.array([1, 30])), X[[1, 30]].astype("f4"))


def test_a_plain_zarr_array_is_read_as_a_store(tmp_path):
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(10, 400))
    assert open_matrix(da.from_zarr(stored)).describe()["format"] == "Zarr v3"
    assert open_matrix(da.from_zarr(stored)[:50]).describe()["format"] == "Dask array"


@pytest.mark.parametrize(("chunks", "transposed"), [((60, 20), True), ((20, 100), False)])
@pytest.mark.parametrize("where", ["threads", "client"])
def test_large_bands_are_turned_or_split(monkeypatch, request, where, chunks, transposed):
    expected = dprox.Lasso(alpha=0.2, tol=1e-12).fit(X, Y).coef_
    if where == "client":
        request.getfixturevalue("client")
    monkeypatch.setattr(dask_arrays, "_LARGE_BAND_BYTES", 20_000)
    values = da.from_array(X, chunks=chunks) * 1
    source = open_matrix(values)
    assert source.transposed == transposed
    assert source.read_bytes < X.nbytes / 3
    model = dprox.Lasso(alpha=0.2, tol=1e-12).fit(values, da.from_array(Y, chunks=25))
    np.testing.assert_allclose(model.coef_, expected, atol=1e-6)


def test_without_room_in_scratch_blocks_are_computed_again(monkeypatch):
    class Sum:
        start, merge = float, staticmethod(float.__add__)

        def add(self, total, block):
            return total + float(sum(tile.as_matrix().sum() for tile in block.tiles(5)))

    monkeypatch.setattr(scratch, "DISK_RESERVE", 2**62)
    dataset = open_dataset(da.from_array(X, chunks=(10, 400)) * 2)
    with closing(open_executor(dataset, "100kB")) as executor:
        np.testing.assert_allclose([executor.run(Sum()) for _ in range(2)], 2 * X.sum())


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (np.ones((29, 4), "f4"), r"declares chunks of shape \(30, 4\) but computes \(29, 4\)"),
        (np.ones((30, 4), "f8"), "declared to hold float32, but a chunk holds float64"),
        (np.ma.masked_equal(np.ones((30, 4), "f4"), 1), "masked value"),
        (np.full((30, 4), np.nan, "f4"), "NaN at row 30, column 0"),
    ],
)
def test_chunks_that_are_not_as_declared_are_refused(second, complaint):
    chunks = [X[:30, :4].astype("f4"), second]
    values = da.concatenate([da.from_delayed(dask.delayed(c), (30, 4), "f4") for c in chunks])
    with pytest.raises(InputError, match=complaint):
        dprox.Lasso(alpha=0.1).fit(values, Y)
