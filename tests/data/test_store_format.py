import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dprox.data.opening import open_dataset
from dprox.data.store import write_store
from dprox.data.store.reading import open_store
from dprox.errors import InputError

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((50, 7)), RANDOM.standard_normal(50)


def in_batches(*arrays, size=8):
    return [[a[i : i + size] for a in arrays] for i in range(0, arrays[0].shape[0], size)]


def read_all(dataset):
    tiles = dataset.matrix.tiles(0, dataset.matrix.shape[0], 16)
    matrix = np.vstack([t.toarray() if sparse.issparse(t) else t.copy() for t in tiles])
    return matrix, {role: vector[:] for role, vector in dataset.vectors.items()}


@given(st.integers(1, 50), st.integers(1, 60), st.integers(1, 3000), st.booleans())
def test_any_batching_and_chunking_keeps_the_rows(tmp_path_factory, rows, size, chunk, is_sparse):
    values = X[:rows] * (X[:rows] > 0.5)
    batches = in_batches(sparse.csr_array(values) if is_sparse else values, Y[:rows], size=size)
    path = write_store(tmp_path_factory.mktemp("any") / "s", batches, chunk_bytes=chunk)
    matrix, vectors = read_all(open_store(path))
    np.testing.assert_array_equal(matrix, values)
    np.testing.assert_array_equal(vectors["target"], Y[:rows])


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i1", "bool"])
def test_zarr_reads_it_and_finds_every_chunk(tmp_path, dtype):
    values = np.asfortranarray(X.astype(dtype))
    values[:30] = 0
    group = zarr.open_group(write_store(tmp_path / "s", in_batches(values, Y), chunk_bytes=100))
    np.testing.assert_array_equal(group["X"][:], values)
    assert group["X"].nchunks_initialized == group["X"].nchunks > 1
    assert not group["X"].compressors


def test_names_weights_text_targets_and_encoding_come_back(tmp_path):
    labels, names = np.where(Y > 0, "yes", "nö"), [f"é {i}" for i in range(7)]
    batches = in_batches(X, labels, np.abs(Y))
    path = write_store(tmp_path / "s", batches, feature_names=names, encoding={"target": "answer"})
    dataset = pickle.loads(pickle.dumps(open_dataset(path, target="Answer")))
    assert dataset.feature_names.tolist() == names
    assert dataset.encoding == {"target": "answer"}
    np.testing.assert_array_equal(dataset.vectors["target"][3:9], labels[3:9])
    np.testing.assert_array_equal(dataset.vectors["weight"][:], np.abs(Y))
    with pytest.raises(InputError, match="is 'answer', not 'age'"):
        open_dataset(path, target="age")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_group_opens_and_may_omit_chunks(tmp_path, zarr_format):
    values = np.where(np.arange(50)[:, None] < 20, 0, X)
    group = zarr.open_group(tmp_path / "s", mode="w", zarr_format=zarr_format)
    group.create_array("X", data=values, chunks=(10, 4))
    with pytest.raises(InputError, match="not a dprox, AnnData or VCF store"):
        open_dataset(tmp_path / "s")
    group.create_array("y", data=Y[:, None])
    matrix, vectors = read_all(open_store(tmp_path / "s"))
    np.testing.assert_array_equal(matrix, values)
    np.testing.assert_array_equal(vectors["target"], Y)


def test_a_store_is_refused_until_it_is_complete(tmp_path):
    def batches():
        yield X, Y
        shutil.copytree(tmp_path / "s", tmp_path / "killed")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_store(tmp_path / "s", batches())
    assert not (tmp_path / "s").exists()
    with pytest.raises(InputError, match="interrupted"):
        open_dataset(tmp_path / "killed")


@pytest.mark.parametrize("harm", [lambda p: p.unlink(), lambda p: p.write_bytes(b"short")])
@pytest.mark.parametrize("chunk", ["X/c.1.0", "y/c.1", "weights/c.0", "X/data/c.1"])
def test_a_lost_or_truncated_chunk_is_named(tmp_path, chunk, harm):
    values = sparse.csr_array(X) if "data" in chunk else X
    path = write_store(tmp_path / "s", [(values, Y, np.ones(50))], chunk_bytes=2048)
    harm(path / chunk)
    with pytest.raises(InputError, match=chunk):
        read_all(open_store(path))


def test_lost_weights_do_not_pass_for_no_weights(tmp_path):
    path = write_store(tmp_path / "s", [(X, Y, np.ones(50))])
    shutil.rmtree(path / "weights")
    with pytest.raises(InputError, match="lacks weights"):
        open_store(path)


def test_a_newer_format_is_refused(tmp_path):
    path = write_store(tmp_path / "s", [(X, Y)])
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["dprox"]["version"] = 3
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="has format 3"):
        open_store(path)


def test_an_existing_folder_is_left_alone(tmp_path):
    (tmp_path / "precious").write_text("data")
    with pytest.raises(InputError, match="already exists"):
        write_store(tmp_path, [(X, Y)])
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no rows"),
        ([(X, Y[:-1])], "differ in length"),
        ([(X, Y), (X,)], "differ in length"),
        ([(X, Y), (X[:, 1:], Y)], "shape"),
        ([(X.astype("f4"), Y), (X, Y)], "began with float32"),
        ([(Y, Y)], "matrix of numbers"),
    ],
)
def test_batches_that_do_not_fit_together_are_refused(tmp_path, batches, message):
    with pytest.raises(InputError, match=message):
        write_store(tmp_path / "s", batches)
    assert not (tmp_path / "s").exists()


def test_an_open_group_is_read_through_its_own_store():
    group, values = zarr.group(), np.arange(6.0).reshape(3, 2)
    group["X"], group["y"] = values, values[:, 1]
    dataset = open_dataset(group)
    np.testing.assert_array_equal(dataset.matrix.take(np.arange(3)), values)
    np.testing.assert_array_equal(dataset.vectors["target"][:], values[:, 1])
