"""AnnData: a matrix of cells by genes, with targets in `obs` and names in `var`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from dprox.arrays import Array
from dprox.data.cells.annotations import LoadArray, Obs, frame_column, read_column
from dprox.data.source import Dataset, Source
from dprox.data.vectors import with_target, with_trait_name
from dprox.errors import InputError

_MATRIX = re.compile(r"(?:^|/)(raw/X|X|layers/[^/]+|obsm/[^/]+)/?$")


def split_member(path: str) -> tuple[str, str] | None:
    """The root and the rest, if the path ends as that of a matrix in AnnData does."""
    match = _MATRIX.search(path)
    return (path[: match.start()], match[1]) if match else None


def matrix_node(root: Any, member: str, name: str) -> Any:
    """The stored matrix at `member`, such as "X" or "layers/counts"."""
    if member not in root:
        names = root["layers"].keys() if "layers" in root else ()
        layers = [f"layers/{name}" for name in names]
        raise InputError(f"{name} has no matrix {member!r}; its layers are {layers}")
    return root[member]


def gene_names(root: Any, member: str, load: LoadArray) -> Array | None:
    var = root["raw/var" if member == "raw/X" else "var"]
    if member.startswith("obsm/") or "_index" not in var.attrs:
        return None
    return read_column(var, load, None).values.astype(object)


def cells_dataset(matrix: Source, genes: Array | None, obs: Obs, target: str | None) -> Dataset:
    if genes is not None and len(genes) != matrix.shape[1]:
        raise InputError(f"{obs.owner} names {len(genes)} genes for {matrix.shape[1]} columns")
    dataset = Dataset(matrix, {}, genes, obs=obs)
    if target is None:
        return dataset
    dataset = with_target(dataset, *obs.column(target), f"column {target!r} of obs")
    return with_trait_name(dataset, target)


def is_anndata_object(X: Any) -> bool:
    return hasattr(type(X), "obs") and hasattr(type(X), "var_names")


def open_anndata_object(
    cells: Any, target: str | None, open_matrix: Callable[[Any], Source]
) -> Dataset:
    """`cells.X`, which a backed object leaves in its file."""
    if not cells.isbacked:
        matrix = open_matrix(cells.X)
    elif cells.is_view:
        raise InputError("X is a view of a backed AnnData: open its file, and pass keep=")
    else:
        matrix = open_matrix(cells.filename)
    obs = Obs("X", list(cells.obs.columns), partial(frame_column, cells.obs))
    return cells_dataset(matrix, cells.var_names.to_numpy(object), obs, target)
