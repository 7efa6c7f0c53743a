"""The array types shared by every layer."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
PerColumn: TypeAlias = ArrayLike | Mapping[str, float]  # in order, or by name
Bounds: TypeAlias = tuple[PerColumn | None, PerColumn | None]
NO_COLUMNS: Array = np.empty(0, np.intp)
