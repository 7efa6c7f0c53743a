"""Correlations among lines of 2-bit calls, by counting the bits in which two lines differ.

They are estimates: long lines are sampled, and each missing call is taken as the whole number
nearest to its line's fill.
"""

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inner_kernel, kernel
from dprox.tiles.packed_kernels import PackedArrays
from dprox.tiles.packing import count_bits

_STRIP = 128  # words of 64 calls; the strips of 300 lines fit in the second level of cache
# With half as many, 20,000 people take a third more epochs (benchmarks/polygenic.py).
_MOST_GROUPS = 256
_EVEN, _ODD = np.uint64(0x5555555555555555), np.uint64(0xAAAAAAAAAAAAAAAA)
_ONE, _ALL = np.uint64(1), ~np.uint64(0)


def sampled_places(counted: Array) -> tuple[Array, Array]:
    """Groups of 64 places from all over a line, and a word for each with the places that count."""
    padded = np.zeros(-(-len(counted) // 64) * 64, bool)
    padded[: len(counted)] = counted
    interleaved = padded.reshape(-1, 2, 32).transpose(0, 2, 1).ravel()  # as by `_split_bits`
    mask = np.packbits(interleaved, bitorder="little").view(np.uint64)
    groups = np.flatnonzero(mask)
    count = min(len(groups), _MOST_GROUPS)
    groups = groups[np.arange(count) * len(groups) // max(count, 1)]
    return groups, mask[groups]


@kernel
def correlate(
    tile: PackedArrays, lines: Array, centre: Array, groups: Array, mask: Array, out: Array
) -> None:
    """Put the cosines between the lines less their centres into the top left corner of `out`."""
    size, count = len(lines), 0
    sums, squares = np.zeros(size), np.zeros(size)
    padded = size + -size % 4  # The distances of the spare lines are not used.
    distances = np.zeros((padded, padded), np.int64)
    spacious, words = np.empty(padded * 2 * _STRIP + 8, np.uint64), np.empty(2 * _STRIP, np.uint64)
    skipped = np.int64(-np.int64(spacious.ctypes.data) % 64 // 8)  # to the start of a line of cache
    bits = spacious[skipped : skipped + padded * 2 * _STRIP].reshape(padded, 2, _STRIP)
    for word in mask:
        count += count_bits(word)
    for first in range(0, len(mask), _STRIP):
        own = mask[first : first + _STRIP]
        for a, line in enumerate(lines):
            _copy_groups(tile.codes[line], groups[first : first + _STRIP], words)
            some, both = _split_bits(words, tile.fill[line], own, bits[a, 0], bits[a, 1])
            sums[a], squares[a] = sums[a] + some + both, squares[a] + some + 3 * both
        for a in range(0, size, 4):
            _add_distances(bits, a, len(own), distances)
    other = 2 - centre  # the bits count the other allele
    norms = np.sqrt(np.maximum(squares - 2 * other * sums + count * other**2, 1e-3))
    for a in range(size):
        out[a, a] = 1.0
        for b in range(a):
            product = (squares[a] + squares[b] - distances[a, b]) / 2
            product += other[a] * (count * other[b] - sums[b]) - other[b] * sums[a]
            out[a, b] = out[b, a] = product / (norms[a] * norms[b])


@kernel
def _copy_groups(codes: Array, groups: Array, words: Array) -> None:
    whole = codes[: len(codes) // 16 * 16].view(np.uint64)
    for k, group in enumerate(groups):
        if 2 * group < len(whole):
            words[2 * k], words[2 * k + 1] = whole[2 * group], whole[2 * group + 1]
        else:
            last = words[2 * k : 2 * k + 2].view(np.uint8)
            for i in range(len(codes) - 16 * group):
                last[i] = codes[16 * group + i]


@inner_kernel
def _split_bits(
    words: Array, fill: float, mask: Array, some: Array, both: Array
) -> tuple[int, int]:
    """Mark who has at least one allele A2, and who has two. Returns how many there are of each."""
    if_missing = _ALL * np.uint64(fill < 1.5), _ALL * np.uint64(fill < 0.5)
    n_some = n_both = 0
    for k in range(len(mask)):
        early, late = words[2 * k], words[2 * k + 1]
        high = (early >> _ONE & _EVEN) | (late & _ODD)
        low = (early & _EVEN) | (late << _ONE & _ODD)
        some[k] = (high | low & if_missing[0]) & mask[k]
        both[k] = low & (high | if_missing[1]) & mask[k]
        n_some, n_both = n_some + count_bits(some[k]), n_both + count_bits(both[k])
    return n_some, n_both


@inner_kernel
def _add_distances(bits: Array, first: int, length: int, out: Array) -> None:
    """The sums of the squared differences between four lines and each one before their last.

    Reading the other lines takes longer than counting, so each read serves four.
    """
    for other in range(first + 3):
        a = b = c = d = 0
        for k in range(length):
            a, b = a + _distance(bits, first, other, k), b + _distance(bits, first + 1, other, k)
            c += _distance(bits, first + 2, other, k)
            d += _distance(bits, first + 3, other, k)
        for line, distance in enumerate((a, b, c, d)):
            out[first + line, other] += distance


@inner_kernel
def _distance(bits: Array, line: int, other: int, k: int) -> int:
    some, both = bits[line, 0, k] ^ bits[other, 0, k], bits[line, 1, k] ^ bits[other, 1, k]
    distance: int = count_bits(some | both) + 3 * count_bits(some & both)
    return distance
