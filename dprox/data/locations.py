"""What a path, a URL or a Zarr node holds."""

import os
from pathlib import Path
from typing import Any

import zarr

from dprox.data.cells.anndata import split_member
from dprox.data.cells.h5ad import open_h5ad, split_h5ad
from dprox.data.files.numpy_formats import open_npy, open_npz
from dprox.data.genotypes.vcf import is_vcf, open_vcf
from dprox.data.remote.retrying import retry
from dprox.data.remote.urls import is_url
from dprox.data.source import Dataset
from dprox.data.store.reading import is_store, open_store_group
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.finding.local import needs_conversion
from dprox.data.vectors import matrix_only
from dprox.data.zarr.anndata import is_anndata, open_anndata
from dprox.data.zarr.arrays import open_zarr_matrix
from dprox.data.zarr.nodes import open_node, reading_members
from dprox.errors import InputError

_PLINK = (".bed", ".bim", ".fam")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".ods")  # these are zip files too


def open_location(
    location: str, target: str | None, zero_is_missing: bool | None = None
) -> Dataset:
    """`zero_is_missing` is the coding of a model's phenotype; see `parse_trait`."""
    location = os.path.expanduser(location)
    if h5ad := split_h5ad(location):
        return open_h5ad(*h5ad, target)
    if not is_url(location) and (dataset := _open_file(location, target)):
        return dataset
    if (parts := split_member(location)) and (root := _anndata_at(parts[0])) is not None:
        with reading_members(root):
            return open_anndata(root, parts[1], target)
    return open_zarr_node(open_node(location), target, zero_is_missing)


def open_zarr_node(node: Any, target: str | None, zero_is_missing: bool | None = None) -> Dataset:
    with reading_members(node):
        return _open_by_kind(node, target, zero_is_missing)


def _open_by_kind(node: Any, target: str | None, zero_is_missing: bool | None) -> Dataset:
    if is_store(node):
        return open_store_group(node, target)
    if is_vcf(node):
        return open_vcf(node, target, zero_is_missing)
    if is_anndata(node):
        return open_anndata(node, "X", target)
    if parts := split_member(node.path):
        root = zarr.open_group(node.store, path=parts[0], mode="r", use_consolidated=False)
        if is_anndata(root):
            return open_anndata(root, parts[1], target)
    return matrix_only(open_zarr_matrix(node), target)


def _open_file(path: str, target: str | None) -> Dataset | None:
    """The formats other than Zarr."""
    prefix, suffix = os.path.splitext(path)
    if os.path.isdir(path) and needs_conversion(path):
        raise InputError(
            f"cannot open {path} as a Zarr store: `dprox convert` makes one from a folder of tables"
        )
    if not os.path.isfile(path):
        return None
    if suffix == ".npy":
        return matrix_only(open_npy(path), target)
    if suffix == ".npz":
        return open_npz(path, target)
    if _is_zip(path) and suffix.lower() not in _SPREADSHEETS:
        return None
    if prefix.endswith(_PLINK):
        raise InputError(f"{path} is compressed: unpack the bed, bim and fam files first")
    kind_of(Path(path))  # refuses, by name, a format that `dprox convert` cannot read either
    raise InputError(
        f"{path} is not a Zarr store, a PLINK set or a NumPy file: "
        "`dprox convert` makes a store from a table"
    )


def _is_zip(path: str) -> bool:
    """By its first bytes: the mark that `zipfile.is_zipfile` seeks can occur in any data."""
    with retry(path, open, path, "rb") as file:
        return bool(file.read(4) == b"PK\x03\x04")


def _anndata_at(location: str) -> Any:
    try:
        node = open_node(location)
    except InputError:  # a matrix that merely has such a name
        return None
    with reading_members(node):
        return node if is_anndata(node) else None
