"""The array type shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
NO_COLUMNS: Array = np.empty(0, np.intp)
