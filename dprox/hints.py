"""The types of public arguments. Importing this loads none of the libraries that it names."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from dprox.arrays import Array

if TYPE_CHECKING:
    import dask.array

    from dprox.data.source import Dataset


class Shaped(Protocol):
    """An array or a frame of another library, such as SciPy, Dask, Zarr, pandas or Polars."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


class Splitter(Protocol):
    """One of scikit-learn's, such as `KFold`."""

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterable[tuple[Any, Any]]: ...


Location: TypeAlias = str | PathLike[str]  # a path or a URL
Size: TypeAlias = int | str  # bytes, or text such as "2GB"
Data: TypeAlias = "ArrayLike | Shaped | Location | Sequence[Shaped | Location] | Dataset"
PerRow: TypeAlias = ArrayLike | Shaped | Location  # a value for each row, or a column's name
Predictions: TypeAlias = "Array | dask.array.Array"  # lazy if X is a Dask array
ClassWeight: TypeAlias = str | Mapping[Any, float]
Splitting: TypeAlias = int | PerRow | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
Names: TypeAlias = str | int | Sequence[str | int] | None  # of columns: one, or several
Pairs: TypeAlias = str | Sequence[str | Sequence[str]] | None  # of columns: "a:b", or ("a", "b")


class TableKeywords(TypedDict, total=False):
    """`TableOptions` as a type checker needs them for a function's `**options`."""

    columns: Names
    drop: Names
    categorical: Names
    date_parts: Names
    interact: Pairs
    min_count: int
    missing: str
    float32: bool
