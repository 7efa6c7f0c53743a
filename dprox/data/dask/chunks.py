"""What is asked of a computed chunk, be it dense or sparse."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.data.layout import digest


def chunk_bytes(chunk: Any) -> int:
    return int(chunk.data.nbytes + 4 * chunk.nnz if is_sparse(chunk) else chunk.nbytes)


def is_sparse(chunk: Any) -> bool:
    """True for SciPy's matrices, and for those of the `sparse` package."""
    return hasattr(chunk, "tocsr")


def chunk_digest(chunk: Any) -> str:
    if is_sparse(chunk):
        rows = csr_array(chunk.tocsr())
        return digest(rows.shape, rows.data, rows.indices, rows.indptr)
    values = np.asarray(chunk)
    return digest(values.shape, values.tolist() if values.dtype.hasobject else values)
