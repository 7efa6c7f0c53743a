"""Vectors of eight floats for Numba kernels, which it cannot derive from loops over 2-bit calls.

Everything is portable LLVM IR but for one table look-up, which has a quicker form on x86.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from dprox.tiles.intrinsics import address

WIDTH = 8
_INDICES = ir.VectorType(cgutils.int32_t, WIDTH)
_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_FUSED = ("contract",)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{WIDTH} x {dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        entry = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(entry, WIDTH))


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, _INDICES([0] * WIDTH))


def _look_up(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """`table[indices % 4]`, where the table holds its four values twice."""
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        kind = ir.FunctionType(_SINGLES, [_SINGLES, _INDICES])
        name = "llvm.x86.avx.vpermilvar.ps.256"
        permute = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(permute, [table, indices])
    indices, picked = builder.and_(indices, _INDICES([3] * WIDTH)), _SINGLES(ir.Undefined)
    for lane in map(cgutils.int32_t, range(WIDTH)):
        value = builder.extract_element(table, builder.extract_element(indices, lane))
        picked = builder.insert_element(picked, value, lane)
    return picked


def _decode(typing: Any, codes: Any, index: Any, half: Any, table: Any, shift: Any) -> Any:
    """`table[code] - shift` for eight codes of two bits, in the type of `shift`.

    They are the lower or the upper `half` of the four bytes from `codes[index]`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = address(context, builder, codes, arguments, cgutils.int32_t)
        skipped = builder.shl(builder.trunc(arguments[2], cgutils.int32_t), cgutils.int32_t(4))
        bits = builder.add(_INDICES(list(range(0, 2 * WIDTH, 2))), _repeated(builder, skipped))
        word = builder.load(word, align=1, typ=cgutils.int32_t)
        indices = builder.lshr(_repeated(builder, word), bits)
        values, shifts = _SINGLES(ir.Undefined), _repeated(builder, arguments[4])
        for lane, value in enumerate(2 * cgutils.unpack_tuple(builder, arguments[3])):
            values = builder.insert_element(values, value, cgutils.int32_t(lane))
        if shift == types.float32:  # This way the subtraction is done once, outside the loop.
            return _look_up(context, builder, builder.fsub(values, shifts), indices)
        picked = _look_up(context, builder, values, indices)
        return builder.fsub(builder.fpext(picked, shifts.type), shifts)

    return _Vector(shift)(codes, index, types.int64, table, shift), emit


def _repeat(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, arguments[0])

    return _Vector(value)(value), emit


def _load(typing: Any, array: Any, index: Any) -> Any:
    """`array[index : index + WIDTH]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(address(context, builder, array, arguments, kind), align=4, typ=kind)

    return _Vector(array.dtype)(array, index), emit


def _store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = arguments[2]
        builder.store(vector, address(context, builder, array, arguments, vector.type), align=4)

    return types.void(array, index, _Vector(array.dtype)), emit


def _multiply(typing: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(*arguments, flags=_FUSED)

    return left(left, left), emit


def _add(typing: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=_FUSED)

    return left(left, left), emit


def _total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in float64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.DoubleType()(0.0)
        for lane in map(cgutils.int32_t, range(WIDTH)):
            value = builder.extract_element(arguments[0], lane)
            result = builder.fadd(result, context.cast(builder, value, vector.dtype, types.float64))
        return result

    return types.float64(vector), emit


decode: Any = intrinsic(_decode)
repeat: Any = intrinsic(_repeat)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
multiply: Any = intrinsic(_multiply)
add: Any = intrinsic(_add)
total: Any = intrinsic(_total)
