"""How kernels are compiled, and two operations that Numba does not generate from Python.

Both operations index an array as if it were flat.
"""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dprox.arrays import Array
from dprox.compiling import njit

# Sums may be reordered, which vectorises them, but NaN and infinity must still show.
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
# For what only other kernels call, and allocates nothing. Without wrappers for Python it compiles
# sooner, and without reference counts threads do not contend for the arrays that they share.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
inner_kernel = njit(fastmath={"reassoc", "contract"}, error_model="numpy", **_INNER)
ordered_inner_kernel = njit(fastmath=False, error_model="numpy", **_INNER)
# For a few operations in a hot loop, where a call would cost more: it passes each array as 7 words.
inlined_kernel = njit(forceinline=True, fastmath={"contract"}, error_model="numpy", **_INNER)
LANES = 8  # float64 values: one line of cache


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start where a line of cache does."""
    size, line = prod(shape) * np.dtype(dtype).itemsize, 8 * LANES
    spacious = np.zeros(size + line, np.uint8)
    return spacious[-spacious.ctypes.data % line :][:size].view(dtype).reshape(shape)


def address(context: Any, builder: Any, kind: Any, arguments: Any, of: Any) -> Any:
    array, index = arguments[:2]
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), of.as_pointer())


def _prefetch(typing: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Start loading `array[index]`. With a million columns, most of the time goes on such loads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, array, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [place, *map(cgutils.int32_t, (1, 3, 1))])  # to write, as data

    return types.void(array, index), emit


def _add_lanes(typing: Any, array: Any, index: Any, factor: Any, lanes: Any) -> tuple[Any, Any]:
    """`array[index : index + LANES] += factor * lanes`, for a tuple, in vector instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), LANES)
        place = address(context, builder, array, arguments, kind)
        factors = values = kind(ir.Undefined)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            factors = builder.insert_element(factors, arguments[2], cgutils.int32_t(lane))
            values = builder.insert_element(values, value, cgutils.int32_t(lane))
        total = builder.fadd(builder.load(place, align=8, typ=kind), builder.fmul(factors, values))
        builder.store(total, place, align=8)

    return types.void(array, index, types.float64, lanes), emit


prefetch: Any = intrinsic(_prefetch)
add_lanes: Any = intrinsic(_add_lanes)
