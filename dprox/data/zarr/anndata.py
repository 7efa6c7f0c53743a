"""AnnData stores: a matrix of cells by genes, with targets in `obs` and names in `var`."""

import re
from typing import Any

import zarr

from dprox.arrays import Array
from dprox.data.source import Dataset
from dprox.data.traits import with_trait_name
from dprox.data.vectors import with_target
from dprox.data.zarr.arrays import open_zarr_matrix
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.stored import load
from dprox.errors import InputError

_MATRIX = re.compile(r"(?:^|/)(raw/X|X|layers/[^/]+|obsm/[^/]+)/?$")


def is_anndata(node: Any) -> bool:
    return isinstance(node, zarr.Group) and "obs" in node and "var" in node


def split_member(path: str) -> tuple[str, str] | None:
    """The root and the rest, if the path ends as that of a matrix in an AnnData store does."""
    match = _MATRIX.search(path)
    return (path[: match.start()], match[1]) if match else None


def open_anndata(root: Any, member: str, target: str | None) -> Dataset:
    """The matrix at `member`, such as "X" or "layers/counts"."""
    if member not in root:
        names = root["layers"].keys() if "layers" in root else ()
        layers = [f"layers/{name}" for name in names]
        raise InputError(f"{node_name(root)} has no matrix {member!r}; its layers are {layers}")
    matrix = open_zarr_matrix(root[member])
    dataset = Dataset(matrix, {}, _gene_names(root, member))
    if target is None:
        return dataset
    columns = list(root["obs"].attrs.get("column-order", []))
    if target not in columns:
        raise InputError(f"{node_name(root)} has no column {target!r} in obs, only {columns}")
    dataset = with_target(dataset, *_column(root["obs"], target), f"column {target!r} of obs")
    return with_trait_name(dataset, target)


def _gene_names(root: Any, member: str) -> Array | None:
    var = root["raw/var" if member == "raw/X" else "var"]
    if member.startswith("obsm/") or "_index" not in var.attrs:
        return None
    return _column(var, var.attrs["_index"])[0].astype(object)


def _column(frame: Any, name: str) -> tuple[Array, Array]:
    """The values of a column, and which of them are present."""
    node = frame[name]
    if isinstance(node, zarr.Group) and "mask" in node:
        return load(node["values"]), ~load(node["mask"])
    if isinstance(node, zarr.Group):
        codes, categories = load(node["codes"]), _column(node, "categories")[0]
    elif "categories" in node.attrs:  # before AnnData 0.8
        codes, categories = load(node), load(frame[node.attrs["categories"]])
    else:
        values = load(node)
        return values, values == values
    return (categories[codes] if len(categories) else codes), codes >= 0
