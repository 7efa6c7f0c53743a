"""Some of the samples of packed lines, still at two bits a call."""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.tiles.operands import Columns
from dprox.tiles.packed import PackedTile

_STEPS = 5  # a call moves by fewer than 2**5 places within its word


def repacked(tile: PackedTile, samples: Columns) -> PackedTile:
    codes = np.zeros((tile.shape[0], -(-len(samples) // 4)), np.uint8)
    if samples.ordered:
        _compress(tile.codes, *samples.prepared(_moves), codes)
    else:
        _gather(tile.codes, samples.indices, codes)
    return PackedTile(codes, len(samples), tile.fill)


def _moves(samples: Columns) -> tuple[Array, Array]:
    """For each word of 32 calls, masks for `_compress`, and the bit at which its calls then go.

    The first mask has the calls that are kept. Each later one has those that move down by 1, 2, 4,
    8 and 16 places, as in "compress" of Warren's Hacker's Delight.
    """
    words = -(-samples.width // 32)
    word, place = np.divmod(samples.indices, 32)
    before = np.searchsorted(word, np.arange(words + 1))
    distance = place - (np.arange(len(word)) - before[word])
    marks = np.zeros((1 + _STEPS, words, 32), bool)
    marks[0, word, place] = True
    for step in range(_STEPS):
        moving = distance & (1 << step)
        marks[1 + step, word, place] = moving > 0
        place = place - moving
    masks = np.packbits(marks.repeat(2, axis=2), axis=2, bitorder="little").view(np.uint64)
    return masks[:, :, 0], (2 * before).astype(np.uint64)


@njit(cache=True, nogil=True)
def _compress(codes: Array, masks: Array, starts: Array, out: Array) -> None:
    unsigned, count = np.uint64, masks.shape[1]
    words, joined = np.zeros(count, unsigned), np.zeros(count + 2, unsigned)
    given, made = words.view(np.uint8), joined.view(np.uint8)
    for line in range(len(codes)):
        stored, result = codes[line], out[line]
        for at in range(len(stored)):
            given[at] = stored[at]
        for at in range(count):
            word = words[at] & masks[0, at]
            for step in range(_STEPS):
                moving = word & masks[1 + step, at]
                word = word ^ moving | moving >> unsigned(2 << step)
            words[at] = word
        pending = unsigned(0)
        for at in range(count):
            target, shift = starts[at] >> unsigned(6), starts[at] & unsigned(63)
            joined[target] = pending = pending | words[at] << shift
            spilled = words[at] >> unsigned(1) >> unsigned(63) - shift
            pending = spilled if starts[at + 1] >> unsigned(6) != target else pending
        joined[starts[count] >> unsigned(6)] = pending
        for at in range(len(result)):
            result[at] = made[at]


@njit(cache=True, nogil=True)
def _gather(codes: Array, places: Array, out: Array) -> None:
    for line in range(len(codes)):
        stored, result = codes[line], out[line]
        for at, place in enumerate(places):
            result[at >> 2] |= (stored[place >> 2] >> 2 * (place & 3) & 3) << 2 * (at & 3)
