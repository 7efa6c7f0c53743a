"""Dense and sparse Zarr arrays, whole and damaged."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from source_checks import check_source, read_all, write_anndata, write_sparse
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from dprox.data.matrices import stored_sparse
from dprox.data.opening import open_dataset, open_matrix
from dprox.data.remote import retrying
from dprox.data.zarr.arrays import open_zarr
from dprox.data.zarr.stored import StoredArray
from dprox.errors import InputError

RAW = {"compressors": None}
FORMS = {
    "raw": RAW,
    "raw big-endian": {**RAW, "serializer": BytesCodec(endian="big")},
    "raw transposed": {**RAW, "filters": [TransposeCodec(order=(1, 0))]},
    "raw v2": {**RAW, "zarr_format": 2},
    "raw v2 Fortran": {**RAW, "zarr_format": 2, "order": "F"},
    "zstd": {},
    "zstd transposed": {"filters": [TransposeCodec(order=(1, 0))]},
    "blosc": {"compressors": BloscCodec()},
    "blosc v2": {"compressors": numcodecs.Blosc(), "zarr_format": 2, "order": "F"},
    "gzip": {"compressors": GzipCodec()},
    "checksummed": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "sharded": {},
}
READERS = ["raw", "zstd", "blosc", "gzip", "sharded"]
X = np.random.default_rng(0).normal(size=(40, 6))


def write(path, values=X, form="raw", chunks=(10, 6), **options):
    shards = (2 * chunks[0], chunks[1]) if form == "sharded" else None
    array = zarr.create_array(
        path, shape=values.shape, dtype=values.dtype, chunks=chunks, shards=shards,
        overwrite=True, **FORMS[form], **options,
    )  # fmt: skip
    array[:] = values
    return array


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=6)
@given(
    shape=st.tuples(st.integers(1, 14), st.integers(1, 8)),
    chunks=st.tuples(st.integers(3, 16), st.integers(3, 9)),
    dtype=st.sampled_from(["f4", "f8", "?", "i1", "i4", "f2"]),
)
def test_any_layout_reads_as_itself(tmp_path_factory, form, shape, chunks, dtype):
    values = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    array = write(tmp_path_factory.mktemp("array"), values, form, chunks)
    check_source(open_matrix(array), values, 5)


@pytest.mark.parametrize(
    ("form", "chunks", "transposed", "granule"),
    [
        ("raw", (600, 700), False, 1),
        ("raw", (170, 300), False, 1),
        ("raw", (600, 50), True, 50),
        ("raw transposed", (600, 50), True, 1),
        ("raw v2 Fortran", (290, 50), True, 1),
        ("zstd", (600, 50), True, 50),
        ("zstd", (170, 300), False, 170),
    ],
)
def test_the_chunks_decide_how_an_array_is_swept(tmp_path, form, chunks, transposed, granule):
    values = np.random.default_rng(0).normal(size=(600, 700))
    source = open_matrix(write(tmp_path, values, form, chunks))
    assert (source.transposed, source.granule) == (transposed, granule)
    check_source(source, values, 130)


@pytest.mark.parametrize("form", ["raw", "zstd"])
def test_tiny_chunks_are_batched(tmp_path, form):
    array = zarr.create_array(
        tmp_path, shape=(20_000, 50), chunks=(2, 50), dtype="f8", **FORMS[form]
    )
    assert len(open_matrix(array).bounds) - 1 == 8
    assert open_matrix(array).read_bytes < 10_000
    assert open_matrix(array).describe()["absent_chunks"] == 10_000


@pytest.mark.parametrize("form", READERS)
def test_threads_share_a_source(tmp_path, form):
    source = open_matrix(write(tmp_path, form=form))
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(lambda size: read_all(source, size), range(1, 9)):
            np.testing.assert_array_equal(values, X)


def test_zip_files_urls_and_memory(tmp_path):
    write(tmp_path / "X", form="zstd")
    archive = shutil.make_archive(tmp_path / "X", "zip", tmp_path / "X")
    opened = zarr.open(zarr.storage.ZipStore(archive, mode="r"), mode="r")
    for location in (archive, opened, f"file://{tmp_path}/X", write({}, form="zstd")):
        check_source(open_matrix(location), X)


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [
        open_matrix(write("raw")),
        open_matrix(write("gzip", form="gzip")),
        open_matrix("raw"),
    ]
    monkeypatch.chdir("/")
    for source in sources:
        check_source(source, X)


@pytest.mark.parametrize("form", READERS)
def test_an_absent_chunk_is_fill_unless_the_store_is_complete(tmp_path, form):
    array = write(tmp_path, form=form, fill_value=7)
    (tmp_path / "c/1/0").unlink()
    assert (array[:] == 7).any()
    check_source(open_zarr(array), array[:])
    assert open_zarr(array).describe()["absent_chunks"] == 1
    with pytest.raises(InputError, match="c/1/0 is missing"):
        read_all(open_zarr(array, complete=True))
    with pytest.raises(InputError, match="c/1/0 is missing"):
        StoredArray(array, complete=True)[:]


@pytest.mark.parametrize("form", READERS)
def test_a_vanished_store_does_not_read_as_fill(tmp_path, form):
    source = open_matrix(write(tmp_path / "X", form=form))
    read_all(source)
    shutil.rmtree(tmp_path / "X")
    with pytest.raises(InputError, match="X is missing"):
        read_all(source)


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize("damage", ["cut", "emptied", "smaller", "larger"])
def test_a_damaged_chunk_is_named(tmp_path, form, damage):
    array, chunk = write(tmp_path / "X", form=form), tmp_path / "X/c/1/0"
    if damage in ("cut", "emptied"):
        os.truncate(chunk, chunk.stat().st_size - 30 if damage == "cut" else 0)
    else:
        write(tmp_path / "other", form=form, chunks=(9 if damage == "smaller" else 11, 6))
        shutil.copy(tmp_path / "other/c/1/0", chunk)
    with pytest.raises(InputError, match="c/1/0 is truncated or damaged"):
        read_all(open_matrix(array))


@pytest.mark.parametrize("form", ["raw", "zstd", "gzip"])
@pytest.mark.parametrize("failures", [3, 4])
def test_read_errors_are_retried_within_bounds(tmp_path, monkeypatch, form, failures):
    source = open_matrix(write(tmp_path, form=form, chunks=X.shape))
    owner, name = (zarr.storage.LocalStore, "get") if form == "gzip" else (os, "preadv")
    real, errors = getattr(owner, name), [OSError(errno.EIO, "Input/output error")] * failures

    def flaky(*arguments, **options):
        if errors:
            raise errors.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)
    monkeypatch.setattr(retrying, "PAUSES", (0, 0, 0))
    if failures == 3:
        np.testing.assert_array_equal(read_all(source), X)
    else:
        with pytest.raises(InputError, match=f"cannot read {tmp_path}.*Input/output error"):
            read_all(source)


@pytest.mark.parametrize("place", ["folder", "memory"])
def test_fingerprint_changes_when_a_chunk_is_rewritten(tmp_path, place):
    array = write(tmp_path if place == "folder" else {})
    before = open_matrix(array).fingerprint()
    assert open_matrix(array).fingerprint() == before
    array[33, 3] = 1
    assert open_matrix(array).fingerprint() != before


def test_vectors_stay_in_their_stores(tmp_path):
    y = zarr.create_array(tmp_path / "y", data=X[:, 0], chunks=(7,))
    weights = write(tmp_path / "weights", X[:, 1:2], chunks=(9, 1))
    vectors = open_dataset(X, y, sample_weight=weights).vectors
    np.testing.assert_array_equal(vectors["target"][5:30], X[5:30, 0])
    np.testing.assert_array_equal(vectors["weight"][5:], X[5:, 1])


@pytest.mark.parametrize("form", ["raw", "zstd", "gzip"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@settings(max_examples=4)
@given(
    chunk=st.integers(9, 40),
    density=st.sampled_from([0.5, 0.1, 0]),
    index=st.sampled_from([np.uint8, np.int32, np.int64]),
    dtype=st.sampled_from(["f4", "i4"]),
)
def test_sparse_groups_read_as_themselves(
    tmp_path_factory, form, kind, chunk, density, index, dtype
):
    values = (9 * X[:19] * (np.random.default_rng(1).random((19, 6)) < density)).astype(dtype)
    group = zarr.open_group(tmp_path_factory.mktemp("sparse"))
    write_sparse(group, kind(values), chunk, index, **FORMS[form])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored_sparse, "_BATCH", 16)
        check_source(open_matrix(group), values, 3)


def test_stored_duplicates_are_added_and_stray_indices_refused(tmp_path):
    matrix = sparse.csr_array((np.arange(1.0, 6), [2, 0, 2, 1, 1], [0, 3, 3, 5]), (3, 3))
    group = write_sparse(zarr.open_group(tmp_path), matrix)
    check_source(open_matrix(group), matrix.toarray(), 1)
    group["indices"][4] = 3
    with pytest.raises(InputError, match="index outside 0 to 2"):
        read_all(open_matrix(group))


def test_anndata_gives_layers_names_and_targets(tmp_path):
    age = np.where(np.arange(40) == 3, np.nan, X[:, 0])
    root = write_anndata(tmp_path, sparse.csr_array(X), size=X[:, 1], age=age)
    layer = write_sparse(root.create_group("layers/doubled"), sparse.csc_array(2 * X), 100)
    for location, expected in [(tmp_path, X), (tmp_path / "layers/doubled", 2 * X), (layer, 2 * X)]:
        dataset = open_dataset(location, target="size")
        check_source(dataset.matrix, expected)
        assert dataset.feature_names[5] == "gene5"
        np.testing.assert_array_equal(dataset.vectors["target"], X[:, 1])
    with pytest.warns(UserWarning, match="1 of 40 samples have no value in column 'age'"):
        assert open_dataset(root, target="age").vectors["weight"].nonzero()[0].size == 39
    with pytest.raises(InputError, match=r"no column 'mass' in obs, only \['size', 'age'\]"):
        open_dataset(root, target="mass")
    with pytest.raises(InputError, match=r"its layers are \['layers/doubled'"):
        open_dataset(tmp_path / "layers/halved")


def test_a_foreign_group_lists_its_members(tmp_path):
    zarr.open_group(tmp_path).create_array("design", data=X)
    with pytest.raises(InputError, match=r"Name one of its arrays: \['design'\]"):
        open_matrix(tmp_path)


@pytest.mark.parametrize(
    ("name", "member", "target", "first"),
    [
        ("pbmc68k_reduced", "X", "n_counts", None),
        ("pbmc68k_reduced", "layers/counts", "bulk_labels", "CD14+ Monocyte"),
        ("anndata_v0.7.8", "X", "obs_cat", None),
        ("anndata_v0.7.8", "layers/sparse", "uint8", 73),
        ("anndata_v0.7.8", "raw/X", "float64", None),
    ],
)
def test_published_anndata_stores(real_data, name, member, target, first):
    path = real_data(f"{name}.zarr.zip")
    node = zarr.open(zarr.storage.ZipStore(path, mode="r"), mode="r", use_consolidated=False)[
        member
    ]
    if isinstance(node, zarr.Group):
        members = tuple(node[part][:] for part in ("data", "indices", "indptr"))
        node = sparse.csr_array(members, node.attrs["shape"]).toarray()
    dataset = open_dataset(path / member, target=target)
    np.testing.assert_array_equal(read_all(dataset.matrix), node[:])
    assert (len(dataset.vectors["target"]), len(dataset.feature_names)) == node.shape
    assert first is None or dataset.vectors["target"][0] == first
