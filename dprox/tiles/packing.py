"""Making and counting PLINK's two-bit codes: both alleles A1, missing, one A1, none."""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit


@njit(cache=True, nogil=True)
def pack(calls: Array) -> Array:
    """The codes of int8 allele counts up to 2, of which negative ones are missing."""
    whole, rest = divmod(calls.shape[1], 4)
    codes = np.zeros((len(calls), whole + (rest > 0)), np.uint8)
    for line in range(len(calls)):
        counts, packed = calls[line], codes[line]
        for at in range(whole):
            low = _code(counts[4 * at]) | _code(counts[4 * at + 1]) << 2
            packed[at] = low | _code(counts[4 * at + 2]) << 4 | _code(counts[4 * at + 3]) << 6
        for at in range(rest):
            packed[whole] |= _code(counts[4 * whole + at]) << 2 * at
    return codes


@njit(cache=True, nogil=True)
def count_calls(codes: Array, length: int) -> tuple[Array, Array]:
    """For each line of `length` calls, the number of alleles A1 and that of missing calls."""
    alleles, missing = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    words = (codes.shape[1] - 1) // 8
    for line in range(len(codes)):
        packed = codes[line]
        ones = absent = 0
        body = packed[: 8 * words].view(np.uint64)
        for at in range(words):
            ones += count_bits(body[at])
            absent += count_bits(
                body[at] & ~(body[at] >> np.uint64(1)) & np.uint64(0x5555555555555555)
            )
        for place in range(32 * words, length):  # the bits after the last call may hold anything
            code = packed[place >> 2] >> 2 * (place & 3) & 3
            ones, absent = ones + (code & 1) + (code >> 1), absent + (code == 1)
        # A call has two alleles A1 less its set bits, which leaves one for each missing call.
        alleles[line], missing[line] = 2 * length - ones - absent, absent
    return alleles, missing


@njit(cache=True, nogil=True)
def _code(count: int) -> int:
    return 1 if count < 0 else (count < 2) * 2 + (count == 0)


@njit(cache=True, nogil=True)
def count_bits(word: np.uint64) -> int:
    """The number of set bits. The compiler knows this idiom, and uses one instruction for it."""
    unsigned = np.uint64
    word = word - (word >> unsigned(1) & unsigned(0x5555555555555555))
    pairs = unsigned(0x3333333333333333)
    word = (word & pairs) + (word >> unsigned(2) & pairs)
    word = (word + (word >> unsigned(4))) & unsigned(0x0F0F0F0F0F0F0F0F)
    return int(np.int64(word * unsigned(0x0101010101010101) >> unsigned(56)))
