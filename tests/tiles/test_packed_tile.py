"""Tiles of 2-bit calls, against NumPy on the same calls."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.packed import PackedTile

LENGTHS = [1, 3, 16, 31, 32, 77, 1101]


def example(length, n_lines=140):
    """Random bytes, so that the bits after a line's last call are not zero either."""
    random = np.random.default_rng(length)
    codes = random.integers(256, size=(n_lines, -(-length // 4)), dtype=np.uint8)
    fill = random.uniform(0, 2, n_lines).astype(np.float32)
    low, high = np.unpackbits(codes, axis=1, bitorder="little").reshape(n_lines, -1, 2).T
    values = np.where((low == 1) & (high == 0), fill, 2.0 - low - high).T[:, :length]
    return PackedTile(codes, length, fill), values.astype(float), random


def test_a_byte_is_read_as_plink_defines_it():
    tile = PackedTile(np.uint8([[0b11_10_01_00]]), 4, np.float32([0.25]))
    assert tile.dense().values.tolist() == [[2, 0.25, 1, 0]]


def test_bytes_that_do_not_match_the_length_are_refused():
    with pytest.raises(ValueError, match="do not hold"):
        PackedTile(np.zeros((2, 3), np.uint8), 13, np.zeros(2, np.float32))


@pytest.mark.parametrize("length", LENGTHS)
def test_cutting_and_joining(length):
    tile, values, random = example(length)
    lines, places = random.permutation(140)[:9], random.permutation(length)[: length // 2 + 1]
    assert tile.shape == values.shape and tile.nbytes == 140 * (-(-length // 4) + 4)
    assert_array_equal(PackedTile.stack(list(tile.split(33))).as_matrix(), values)
    assert_array_equal(tile.take(lines).as_matrix(), values[lines])
    assert_array_equal(tile.transposed().as_matrix(), values.T)
    assert_array_equal(tile.columns(Columns(places, length)).as_matrix(), values[:, places])


@pytest.mark.parametrize("n_vectors", [1, 3, 6, 20, 35])
@pytest.mark.parametrize("length", [*LENGTHS, 4200])
def test_products(length, n_vectors):
    tile, values, random = example(length)
    vectors, factors = (random.standard_normal((n_vectors, size)) for size in (length, 140))
    assert_allclose(tile.matmul(vectors), vectors @ values.T, atol=1e-11)
    some = Vectors(vectors[:, ::2], Columns(np.arange(0, length, 2), length))
    assert_allclose(tile.matmul(some), vectors[:, ::2] @ values[:, ::2].T, atol=1e-11)
    for single, error in [(False, 1e-12), (True, 1e-4)]:
        products = tile.matmul(Vectors(vectors, single=single))
        assert_allclose(products, vectors @ values.T, atol=10 * error)
        out = tile.zero_sums(n_vectors, length, single) + 1
        tile.rmatmul(factors, out, single)
        assert_allclose(out, 1 + factors @ values, atol=error)


@pytest.mark.parametrize("length", LENGTHS)
def test_line_moments(length):
    tile, values, random = example(length)
    weight, part = random.uniform(size=length), random.integers(3, size=length)
    shift, *sums = tile.line_moments(weight, part, 3)
    weights, centred = weight * (part == np.arange(3)[:, None]), values.T - shift
    assert_allclose(sums, np.vstack([weights @ centred, weights @ centred**2]), atol=1e-11)
    assert (centred == 0).any(axis=0).all()


def test_a_processor_without_avx2_reads_the_same_calls(tmp_path):
    program = (
        "import numpy as np; from dprox.tiles.packed import PackedTile;"
        "tile = PackedTile(np.uint8([[0b11100100, 0b00011011] * 4]), 32, np.float32([0.25]));"
        "assert tile.dense().values.tolist() == [[2, 0.25, 1, 0, 0, 1, 0.25, 2] * 4]"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | generic, check=True)
