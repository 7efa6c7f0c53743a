"""AnnData's tables `obs` and `var`, which Zarr and HDF5 lay out alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.messages import listing

LoadArray = Callable[[Any], Array]  # all of a stored array, with text as NumPy's strings


class Column(NamedTuple):
    values: Array
    present: Array


@dataclass(frozen=True)
class Obs:
    """What is known of each cell. A column is read when it is asked for."""

    owner: str  # the file or store, for messages
    names: list[str]
    read: Callable[[str | None], Column]  # None is the index
    rows: Array | None = None  # if only some cells are kept

    def column(self, name: str | None) -> Column:
        if name is not None and name not in self.names:
            raise InputError(f"{self.owner} has no column {name!r} in obs, only {self.names}")
        whole = self.read(name)
        return whole if self.rows is None else Column(*(part[self.rows] for part in whole))

    def ids(self) -> Array:
        return self.column(None).values.astype(str)

    def subset(self, rows: Array) -> "Obs":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def vectors(self, named: Mapping[str, str]) -> dict[str, Array]:
        """For each role, such as folds, the column that is named for it."""
        vectors = {}
        for role, name in named.items():
            vectors[role], present = self.column(name)
            if not present.all():
                raise InputError(
                    f"column {name!r} of obs, the {role}, has no value for "
                    f"{np.count_nonzero(~present):,} of the cells: fill it in, or keep the others"
                )
        return vectors

    def matching(self, condition: str) -> Array:
        """The rows that meet `COLUMN=VALUE`, or `COLUMN=VALUE,VALUE` for any of several."""
        name, _, wanted = condition.partition("=")
        values, present = self.column(name)
        whole = values.dtype.kind == "f" and (values[present] % 1 == 0).all()
        texts = (np.where(present, values, 0).astype(int) if whole else values).astype(str)
        known = np.unique(texts[present]).tolist()
        # The name of a cell type may itself hold a comma.
        chosen = [wanted] if wanted in known else wanted.split(",")
        for value in (value for value in chosen if value not in known):
            some = listing(known, 20)
            raise InputError(f"No cell has {value!r} in column {name!r} of obs, which has {some}")
        return np.flatnonzero(present & np.isin(texts, chosen))


def column_names(frame: Any) -> list[str]:
    if _is_group(frame):
        return [str(name) for name in frame.attrs.get("column-order", [])]
    raise InputError("This is the format of AnnData 0.6. Write it again with a later version")


def read_column(frame: Any, load: LoadArray, name: str | None) -> Column:
    """Of a stored table: a plain, categorical or nullable column, or with None the index."""
    node = frame[frame.attrs["_index"] if name is None else name]
    if _is_group(node) and "mask" in node:
        return Column(load(node["values"]), ~load(node["mask"]))
    if _is_group(node):
        codes, categories = load(node["codes"]), read_column(node, load, "categories").values
    elif "categories" in node.attrs:  # before AnnData 0.8
        codes, categories = load(node), load(frame[node.attrs["categories"]])
    else:
        values = load(node)
        return Column(values, values == values)
    return Column(categories[codes] if len(categories) else codes, codes >= 0)


def frame_column(frame: Any, name: str | None) -> Column:
    """The same, of a pandas frame."""
    series = frame.index.to_series() if name is None else frame[name]
    present = series.notna().to_numpy()
    known = np.array(series[present].tolist())
    values = np.zeros(len(present), known.dtype)
    values[present] = known
    return Column(values, present)


def _is_group(node: Any) -> bool:
    return hasattr(node, "keys")
