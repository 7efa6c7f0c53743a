"""What a Zarr array's attributes and settings say about its values, and what dprox cannot read."""

import json
import os

import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse
from source_checks import check_source, read_all, write_sparse

import dprox
from dprox.data.opening import open_dataset, open_matrix
from dprox.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
newer_zarr = pytest.mark.skipif(
    tuple(map(int, zarr.__version__.split(".")[:2])) < (3, 3), reason="needs Zarr 3.3"
)

X = np.random.default_rng(0).uniform(1, 200, (40, 3)).round()
Y = 2 * X[:, 0]
ENCODINGS = {
    "packed": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32768},
    "scaled": {"dtype": "u2", "scale_factor": 0.5, "_FillValue": 0},
    "float mark": {"_FillValue": -9999.0},
    "rounded mark": {"dtype": "f4", "_FillValue": 1e20},
    "integer mark": {"dtype": "i4", "_FillValue": -1},
    "missing_value": {"dtype": "i2", "missing_value": -99},
    "unsigned": {"dtype": "i2", "_Unsigned": "true", "scale_factor": 0.01, "_FillValue": -1},
    "plain": {},
}


def write_with_xarray(path, X, y, encoding, zarr_format, **storage):
    data = xr.Dataset({"X": (("sample", "feature"), X), "y": ("sample", y)})
    encodings = {"X": {**encoding, **storage}, "y": {**encoding, **storage}}
    data.to_zarr(path, encoding=encodings, zarr_format=zarr_format, consolidated=False)
    return xr.open_zarr(path, consolidated=False, chunks=None)


@pytest.mark.parametrize("storage", [{}, {"compressors": None}], ids=["compressed", "raw"])
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_values_are_those_that_xarray_reads(tmp_path, encoding, zarr_format, storage):
    with_gaps = np.where(X % 7 == 0, np.nan, X), np.where(Y % 5 == 0, np.nan, Y)
    expected = write_with_xarray(tmp_path, *with_gaps, ENCODINGS[encoding], zarr_format, **storage)
    np.testing.assert_allclose(expected.y, with_gaps[1])
    dataset = open_dataset(tmp_path)
    check_source(dataset.matrix, expected.X.values)
    np.testing.assert_array_equal(dataset.vectors["target"][:], expected.y.values)


def test_a_packed_store_gives_the_fit_of_its_values_and_its_gaps_are_refused(tmp_path):
    write_with_xarray(tmp_path / "whole", X, Y, ENCODINGS["packed"], 3)
    model, expected = (dprox.Lasso(1).fit(*data) for data in ([tmp_path / "whole"], [X, Y]))
    np.testing.assert_allclose(model.predict(X), expected.predict(X))
    write_with_xarray(tmp_path / "gaps", X, np.append(np.nan, Y[1:]), ENCODINGS["packed"], 3)
    with pytest.raises(InputError, match="NaN"):
        model.fit(tmp_path / "gaps")


def test_a_zero_that_xarray_would_read_as_missing_is_refused(tmp_path):
    array = zarr.create_array(tmp_path, data=X - X[0], zarr_format=2, fill_value=0)
    check_source(open_matrix(array), X - X[0])
    array.attrs["_ARRAY_DIMENSIONS"] = ["sample", "feature"]
    with pytest.raises(InputError, match="holds 0, which is also its fill value"):
        read_all(open_matrix(array))


def test_a_scale_that_is_no_number_is_refused(tmp_path):
    array = zarr.create_array(tmp_path, data=X, attributes={"scale_factor": [1, 2, 3]})
    with pytest.raises(InputError, match=r"scale_factor.* not a number"):
        open_matrix(array)


def test_traits_of_a_vcf_store_are_decoded_but_not_its_calls(tmp_path):
    calls = np.int8([[[0, 1], [-1, -1], [0, 0]]])
    data = xr.Dataset(
        {
            "call_genotype": (("variants", "samples", "ploidy"), calls),
            "sample_mass": ("samples", [1.5, np.nan, 0]),
        }
    )
    encoding = {"call_genotype": {"_FillValue": -1}, "sample_mass": ENCODINGS["packed"]}
    data.to_zarr(tmp_path, encoding=encoding, zarr_format=2, consolidated=False)
    with pytest.warns(UserWarning, match="1 of 3 samples have no value"):
        dataset = open_dataset(tmp_path, target="mass")
    assert read_all(dataset.matrix)[:, 0].tolist() == [1, 0.5, 0]
    np.testing.assert_allclose(dataset.vectors["target"][dataset.labelled], [1.5, 0], atol=1e-9)


@newer_zarr
@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (10, 3)}])
def test_an_array_that_forbids_missing_chunks_is_obeyed(tmp_path, options):
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 3), **options)
    os.remove(tmp_path / "c/1/0")
    assert not read_all(open_matrix(array))[10:20].any()
    with pytest.raises(InputError, match="c/1/0 is missing"):
        read_all(open_matrix(array.with_config({"read_missing_chunks": False})))


@newer_zarr
@pytest.mark.parametrize("lost", ["y/c/1", "X/data/c/1"])
def test_the_global_setting_for_missing_chunks_is_obeyed(tmp_path, lost):
    root = zarr.open_group(tmp_path)
    write_sparse(root.create_group("X"), sparse.csr_array(X))
    root.create_array("y", data=Y, chunks=(10,))
    os.remove(tmp_path / lost)
    with (
        zarr.config.set({"array.read_missing_chunks": False}),
        pytest.raises(InputError, match=f"{lost} is missing"),
    ):
        dprox.Lasso().fit(tmp_path)


@newer_zarr
def test_a_rectilinear_grid_is_named(tmp_path):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path, shape=X.shape, dtype="f8", chunks=[[10, 30], [3]])
        with pytest.raises(InputError, match=r"rectilinear grid.*does not support"):
            open_matrix(tmp_path)
    with pytest.raises(InputError, match=r"(?i)does not support.*rectilinear"):
        open_matrix(tmp_path)


@newer_zarr
def test_a_zip_in_a_file_object_is_read(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "X.zip", mode="w") as store:
        zarr.create_array(store, data=X)
    with open(tmp_path / "X.zip", "rb") as file:
        source = open_matrix(zarr.open_array(zarr.storage.ZipStore(file, mode="r"), mode="r"))
        check_source(source, X)


@pytest.mark.parametrize("opened", ["", "X"])
@pytest.mark.parametrize(
    ("zarr_format", "change", "named"),
    [
        (3, {"codecs": [{"name": "novel"}]}, "novel"),
        (3, {"data_type": "novel"}, "novel"),
        (3, {"chunk_grid": {"name": "novel", "configuration": {}}}, "novel"),
        (3, {"storage_transformers": [{"name": "novel"}]}, "transformers"),
        (3, {"novel": {"must_understand": True}}, "novel"),
        (2, {"compressor": {"id": "novel"}}, "novel"),
        (2, {"filters": [{"id": "pickle"}]}, "pickle"),
    ],
)
def test_an_unsupported_feature_is_named(tmp_path, opened, zarr_format, change, named):
    root = zarr.open_group(tmp_path / "s", zarr_format=zarr_format)
    root["X"], root["y"] = X, Y
    document = tmp_path / "s/X" / ("zarr.json" if zarr_format == 3 else ".zarray")
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    with pytest.raises(InputError, match="does not support") as refusal:
        open_matrix(tmp_path / "s" / opened)
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "start", "named"),
    [
        ("a.h5", b"\x89HDF", "HDF5"),
        ("a.xlsx", b"PK\x03\x04", "Excel"),
        ("a.bgen", b"l", "BGEN"),
    ],
)
def test_an_unsupported_format_is_named(tmp_path, name, start, named):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(InputError, match=f"{named}.*not supported"):
        open_matrix(tmp_path / name)


def test_a_npy_file_that_holds_the_mark_of_a_zip_is_read(tmp_path):
    values = X.astype(np.float32)
    values[3, 0] = np.frombuffer(b"PK\x05\x06", np.float32)[0]
    np.save(tmp_path / "X.npy", values)
    np.testing.assert_array_equal(open_matrix(tmp_path / "X.npy").take(np.arange(40)), values)


def test_names_that_are_stored_as_bytes_are_text(tmp_path):
    members = {"X": X, "y": Y, "feature_names": np.array([b"a", "größe".encode(), b"c"])}
    np.savez(tmp_path / "s.npz", **members)
    root = zarr.open_group(tmp_path / "s", zarr_format=2)
    for name, values in members.items():
        root[name] = values
    for path in ("s", "s.npz"):
        assert open_dataset(tmp_path / path).feature_names.tolist() == ["a", "größe", "c"]
