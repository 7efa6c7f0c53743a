"""NumPy's own files: .npy is mapped, and .npz is loaded."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.sparse import load_npz

from dprox.data.files.mapped import open_array
from dprox.data.matrices.sparse import SparseSource
from dprox.data.matrices.sparse_by_rows import sparse_by_rows_if_tall
from dprox.data.source import Dataset, Source
from dprox.data.text import as_text
from dprox.data.vectors import matrix_only, open_vector, with_trait_name
from dprox.errors import InputError


def open_npy(path: str) -> Source:
    with _reading(path):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    return open_array(array)


def open_npz(path: str, target: str | None) -> Dataset:
    """A sparse matrix that SciPy saved, or the members of a store, of which `target` is y."""
    with _reading(path), open(path, "rb") as file:
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        if "format" in archive and "X" not in archive:
            return matrix_only(sparse_by_rows_if_tall(SparseSource(load_npz(path))), target)
        for name in ("X", target or "X"):
            if name not in archive:
                raise InputError(f"{path} has no array {name!r}. It has {archive.files}.")
        matrix = open_array(archive["X"])
        rows, columns = matrix.shape
        roles = {target or "y": "target", "weights": "weight"}
        vectors = {r: open_vector(archive[n], r, rows) for n, r in roles.items() if n in archive}
        names = archive.get("feature_names")
    if names is not None and names.shape != (columns,):
        raise InputError(f"{path} has {names.size} feature names for {columns} columns.")
    dataset = Dataset(
        matrix, vectors, None if names is None else as_text(names, f"feature_names of {path}")
    )
    return dataset if target in (None, "y") else with_trait_name(dataset, str(target))


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as an array of numbers: {error}") from error
