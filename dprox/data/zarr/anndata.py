"""AnnData in a Zarr store."""

from functools import partial
from typing import Any

import zarr

from dprox.data.cells.anndata import cells_dataset, gene_names, matrix_node
from dprox.data.cells.annotations import Column, Obs, column_names, read_column
from dprox.data.source import Dataset
from dprox.data.zarr.arrays import open_zarr_matrix
from dprox.data.zarr.nodes import node_name, reading_members
from dprox.data.zarr.stored import load


def is_anndata(node: Any) -> bool:
    return isinstance(node, zarr.Group) and "obs" in node and "var" in node


def open_anndata(root: Any, member: str, target: str | None) -> Dataset:
    name, frame = node_name(root), root["obs"]
    matrix = open_zarr_matrix(matrix_node(root, member, name))
    obs = Obs(name, column_names(frame), partial(_obs_column, frame))
    return cells_dataset(matrix, gene_names(root, member, load), obs, target)


def _obs_column(frame: Any, name: str | None) -> Column:
    with reading_members(frame):
        return read_column(frame, load, name)
