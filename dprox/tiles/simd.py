"""Vectors of floats for Numba kernels, which it cannot derive from loops over 2-bit calls.

`repeat` and `load` make vectors of eight, and their wide forms and `decode` those of `WIDTH`.
Everything is portable LLVM IR but for the table look-ups, which have quicker forms on x86.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from dprox.compiling import processor_features
from dprox.tiles.intrinsics import LANES, address

_FEATURES = processor_features()
WIDTH = 16 if "+avx512f" in _FEATURES else 8  # the float32 values in a register
_PERMUTE = {8: "llvm.x86.avx.vpermilvar.ps.256", 16: "llvm.x86.avx512.vpermilvar.ps.512"}[WIDTH]
_INDICES = ir.VectorType(cgutils.int32_t, WIDTH)
_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_FUSED = ("contract",)


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{width} x {dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        entry = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(entry, kind.width))


def _lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))


def _repeated(builder: Any, value: Any, width: int = WIDTH) -> Any:
    empty = ir.VectorType(value.type, width)(ir.Undefined)
    return _lanes(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * width)


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """`table[indices % 4]`, where the table repeats its four values."""
    if "+avx2" in _FEATURES:
        kind = ir.FunctionType(_SINGLES, [_SINGLES, _INDICES])
        permute = cgutils.get_or_insert_function(builder.module, kind, _PERMUTE)
        return builder.call(permute, [table, indices])
    indices, picked = builder.and_(indices, _INDICES([3] * WIDTH)), _SINGLES(ir.Undefined)
    for lane in map(cgutils.int32_t, range(WIDTH)):
        value = builder.extract_element(table, builder.extract_element(indices, lane))
        picked = builder.insert_element(picked, value, lane)
    return picked


def _look_up_doubles(builder: Any, table: Any, words: Any) -> Any:
    """The float64 values of the sixteen codes in a repeated word, by an instruction of AVX-512."""
    table, longs = _lanes(builder, table, list(range(8))), ir.VectorType(ir.IntType(64), 8)
    kind = ir.FunctionType(table.type, [table.type, longs])
    permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.permvar.df.512")
    words, bits = builder.bitcast(words, longs), list(range(0, 32, 2))
    halves = (builder.lshr(words, longs(own)) for own in (bits[:8], bits[8:]))
    low, high = (builder.call(permute, [table, indices]) for indices in halves)
    return builder.shuffle_vector(low, high, _INDICES(list(range(16))))


def _decode(typing: Any, codes: Any, line: Any, place: Any) -> Any:
    """`table[code] - shift` for the codes of two bits from `place` on, in the type of `shift`.

    `line` is its first byte, the table and the shift. The place is a multiple of four, and four
    bytes are read, whatever the width.
    """
    shift = line[2]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, table, less = cgutils.unpack_tuple(builder, arguments[1])
        byte = builder.add(first, builder.lshr(arguments[2], first.type(2)))
        word = address(context, builder, codes, [arguments[0], byte], cgutils.int32_t)
        words = _repeated(builder, builder.load(word, align=1, typ=cgutils.int32_t))
        values, shifts = _SINGLES(ir.Undefined), _repeated(builder, less)
        for lane, value in enumerate(WIDTH // 4 * cgutils.unpack_tuple(builder, table)):
            values = builder.insert_element(values, value, cgutils.int32_t(lane))
        # A subtraction from the table is done once, outside the loop.
        if shift == types.float64 and WIDTH == 16:
            doubles = builder.fsub(builder.fpext(values, shifts.type), shifts)
            return _look_up_doubles(builder, doubles, words)
        indices = builder.lshr(words, _INDICES(list(range(0, 2 * WIDTH, 2))))
        if shift == types.float32:
            return _look_up(builder, builder.fsub(values, shifts), indices)
        return builder.fsub(builder.fpext(_look_up(builder, values, indices), shifts.type), shifts)

    return _Vector(shift, WIDTH)(codes, line, types.int64), emit


def _repeating(width: int) -> Any:
    def repeat(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _repeated(builder, arguments[0], width)

        return _Vector(value, width)(value), emit

    return intrinsic(repeat)


def _loading(width: int) -> Any:
    def load(typing: Any, array: Any, index: Any) -> Any:
        """`array[index : index + width]`."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = context.get_value_type(signature.return_type)
            place = address(context, builder, array, arguments, kind)
            return builder.load(place, align=4, typ=kind)

        return _Vector(array.dtype, width)(array, index), emit

    return intrinsic(load)


def _store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = arguments[2]
        builder.store(vector, address(context, builder, array, arguments, vector.type), align=4)

    return types.void(array, index, _Vector(array.dtype, vector.width)), emit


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
        width, sums = vector.width, arguments[0]
        if vector.dtype == types.float32:
            sums = builder.fpext(sums, ir.VectorType(ir.DoubleType(), width))
        while width := width // 2:
            halves = list(range(width)), list(range(width, 2 * width))
            sums = builder.fadd(*(_lanes(builder, sums, half) for half in halves))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float64(vector), emit


decode: Any = intrinsic(_decode)
repeat, repeat_wide = _repeating(LANES), _repeating(WIDTH)
load, load_wide = _loading(LANES), _loading(WIDTH)
store: Any = intrinsic(_store)
multiply: Any = intrinsic(_multiply)
add: Any = intrinsic(_add)
total: Any = intrinsic(_total)
