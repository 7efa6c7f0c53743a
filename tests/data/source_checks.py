"""The contract of a source, checked against dense NumPy, and writers of foreign formats."""

import json
import pickle
from itertools import pairwise

import numpy as np
import zarr
from bed_reader import to_bed

from dprox.tiles.coded import CodedTile
from dprox.tiles.packed import PackedTile

TILE_TYPES = [np.dtype(name) for name in ("float32", "float64", "int8", "uint8", "int16")]


def dense(source, tile):
    """A copy of the tile, once it has the form that the kernels rely on."""
    assert tile.dtype in TILE_TYPES
    assert np.can_cast(tile.dtype, source.dtype)
    if source.tile_type in (PackedTile, CodedTile):
        assert type(tile) is source.tile_type
        return tile.dense().values
    if not source.sparse:
        assert type(tile) is np.ndarray
        assert tile.flags.c_contiguous
        assert tile.flags.aligned
        return tile.copy()
    assert tile.format == "csr"
    assert tile.indices.dtype == tile.indptr.dtype == np.int32
    assert tile.indptr[0] == 0
    assert tile.indptr[-1] == len(tile.data) == len(tile.indices)
    merged = tile.copy()
    merged.sum_duplicates()
    assert merged.nnz == tile.nnz
    return tile.toarray()


def read_all(source, size=1000):
    lines = []
    for start, stop in pairwise(source.bounds.tolist()):
        source.prefetch(start, stop)
        lines += [dense(source, tile) for tile in source.tiles(start, stop, size)]
    assert all(0 < len(tile) <= size for tile in lines)
    return np.vstack(lines).T if source.transposed else np.vstack(lines)


def check_source(source, expected, size=7):
    assert source.shape == expected.shape
    assert np.all(np.diff(source.bounds) > 0)
    np.testing.assert_array_equal(read_all(source, size), expected)
    lines = expected.T if source.transposed else expected
    rng = np.random.default_rng(size)
    for share in (0, 0.3, 1):
        some = np.flatnonzero(rng.random(len(lines)) < share)
        np.testing.assert_array_equal(dense(source, source.take(some)), lines[some])
    start = len(lines) // 3
    later = [dense(source, tile) for tile in source.tiles(start, len(lines), size)]
    np.testing.assert_array_equal(np.vstack(later), lines[start:])
    json.dumps(source.describe())
    if not source.resident:
        pickled = pickle.dumps(source)
        assert len(pickled) < 10_000
        assert pickle.loads(pickled).fingerprint() == source.fingerprint()
        np.testing.assert_array_equal(read_all(pickle.loads(pickled)), expected)


def write_sparse(group, matrix, chunk=11, index=np.int32, **options):
    group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": list(matrix.shape)})
    members = {"data": matrix.data, "indices": matrix.indices.astype(index)}
    for name, values in {**members, "indptr": matrix.indptr}.items():
        group.create_array(name, data=values, chunks=(chunk,), **options)
    return group


def write_text(group, name, values):
    values = np.array(values, object)
    group.create_array(name, shape=values.shape, dtype=str)[...] = values


def write_anndata(path, matrix, **obs):
    root = zarr.open_group(path, mode="w")
    write_sparse(root.create_group("X"), matrix, chunk=5000)
    var = root.create_group("var", attributes={"_index": "_index"})
    write_text(var, "_index", [f"gene{column}" for column in range(matrix.shape[1])])
    frame = root.create_group("obs", attributes={"column-order": list(obs)})
    for name, values in obs.items():
        frame.create_array(name, data=values)
    return root


def write_plink(prefix, counts, pheno=None):
    """`counts` is samples by variants, with NaN for a missing call. Samples are s0, s1, ..."""
    samples = [f"s{row}" for row in range(len(counts))]
    properties = {"fid": ["f"] * len(counts), "iid": samples}
    if pheno is not None:
        properties["pheno"] = [str(value) for value in pheno]
    to_bed(f"{prefix}.bed", counts, properties)
    return f"{prefix}.bed"


def write_vcf(path, calls, chunks, **options):
    root = zarr.open_group(path, mode="w")
    root.create_array("call_genotype", data=calls, chunks=chunks, **options)
    write_text(root, "sample_id", [f"s{row}" for row in range(calls.shape[1])])
    return root


def mean_filled(counts):
    called = np.maximum(1, np.isfinite(counts).sum(axis=0))
    return np.where(np.isnan(counts), np.nansum(counts, axis=0) / called, counts).astype(np.float32)
