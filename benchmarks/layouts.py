"""Each data set in the layout that a tool likes best, written on first use."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import ZstdCodec

from benchmarks.problem import read_matrix, read_target
from dprox.data.store import write_store

BLOCK_CELLS = 2**23


def original(folder: Path) -> Path:
    files = (folder / name for name in ("X.npy", "X.npz", "squared.zarr"))
    return next(file for file in files if file.exists())


def open_original(folder: Path) -> Any:
    """The matrix as it was generated; a dense one is not read yet."""
    file = original(folder)
    return zarr.open_array(file / "X", mode="r") if file.is_dir() else read_matrix(file, True)


def prepare(folder: Path, layout: str, loss: str) -> Path:
    """The file or store that holds the data of `folder` in this layout."""
    suffix = original(folder).suffix
    if layout == "memory" or (layout == "columns" and folder.name in ("genotypes", "polygenic")):
        return original(folder)
    name, write = {
        "columns": ("columns.npz" if suffix == ".npz" else "columns.npy", _write_columns),
        "store": (f"{loss}.zarr", _write_store),
        "zstd": (f"{loss}-zstd.zarr", _write_zstd),
        "plink": ("plink", _write_plink),
    }[layout]
    return _cached(folder / name, lambda draft: write(draft, folder, loss))


def _cached(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        draft = path.with_name(f"draft-{path.name}")
        shutil.rmtree(draft, ignore_errors=True)
        write(draft)
        draft.rename(path)
    return path


def _row_slices(X: Any) -> Iterator[slice]:
    cells = X.nnz if sparse.issparse(X) else X.size
    step = max(1, BLOCK_CELLS * X.shape[0] // cells)
    return (slice(start, start + step) for start in range(0, X.shape[0], step))


def _write_columns(path: Path, folder: Path, loss: str) -> None:
    X = open_original(folder)
    if sparse.issparse(X):
        sparse.save_npz(path, X.tocsc(), compressed=False)
        return
    columns = np.lib.format.open_memmap(path, "w+", X.dtype, X.shape, fortran_order=True)
    for rows in _row_slices(X):
        columns[rows] = X[rows]


def _write_store(path: Path, folder: Path, loss: str) -> None:
    X, y = open_original(folder), read_target(folder, loss)
    write_store(path, ((X[rows], y[rows]) for rows in _row_slices(X)))


def _write_zstd(path: Path, folder: Path, loss: str) -> None:
    X, group = open_original(folder), zarr.open_group(path, mode="w")
    chunks = (next(_row_slices(X)).stop, X.shape[1])
    group.create_array("X", data=np.asarray(X), chunks=chunks, compressors=ZstdCodec())
    group.create_array("y", data=read_target(folder, loss))


def _write_plink(path: Path, folder: Path, loss: str) -> None:
    from bed_reader import to_bed

    path.mkdir()
    to_bed(path / "genotypes.bed", open_original(folder))
