"""Tiles of numbers and level codes, against dense NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.tiling import wrap
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.operands import Columns, Vectors

quick = settings(max_examples=25, deadline=None, derandomize=True)


@st.composite
def tables(draw):
    """A coded matrix, its entries written out one by one, and a generator for further draws."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, n_numeric = draw(st.integers(1, 30)), draw(st.integers(0, 3))
    sizes = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))
    numbers = random.integers(-2, 3, (rows, n_numeric)).astype(np.float32)
    codes = random.integers(0, np.add(sizes, 1), (rows, len(sizes))).astype(np.uint8)
    indicators = [codes[:, [c]] == np.arange(1, size + 1) for c, size in enumerate(sizes)]
    entries = np.hstack([numbers, *indicators]).astype(float)
    return CodedMatrix(numbers, codes, tuple(sizes)), entries, random


def some_columns(random, width):
    chosen = random.permutation(width)[: random.integers(1, width + 1)]
    return np.sort(chosen) if random.random() < 0.7 else chosen


@quick
@given(tables())
def test_cutting_and_joining_keep_the_entries(table):
    matrix, entries, random = table
    tile, chosen = wrap(matrix), some_columns(random, entries.shape[1])
    lines = np.flatnonzero(random.random(len(entries)) < 0.5)
    for made, expected in [
        (Tile.stack(list(tile.split(4))), entries),
        (tile.take(lines), entries[lines]),
        (tile.columns(Columns(chosen, entries.shape[1])), entries[:, chosen]),
        (tile.transposed(), entries.T),
    ]:
        np.testing.assert_array_equal(made.dense().values, expected)
        np.testing.assert_array_equal(made.as_matrix().toarray(), expected)
    np.testing.assert_array_equal(matrix.toarray(), entries)
    np.testing.assert_array_equal(tile.column_counts(), (entries != 0).sum(axis=0))


@quick
@given(tables(), st.sampled_from([1, 3, 11]))
def test_products(table, n_vectors):
    matrix, entries, random = table
    tile, (rows, width) = wrap(matrix), entries.shape
    chosen = some_columns(random, width)
    x, factors = random.normal(size=(n_vectors, len(chosen))), random.normal(size=(n_vectors, rows))
    products = tile.matmul(Vectors(x, Columns(chosen, width)))
    np.testing.assert_allclose(products, x @ entries[:, chosen].T, atol=1e-12)
    sums = tile.zero_sums(n_vectors, width)
    tile.rmatmul(factors, sums)
    np.testing.assert_allclose(each_sum(sums)[:n_vectors], factors @ entries, atol=1e-12)
    coef = random.normal(size=(width, n_vectors))
    np.testing.assert_allclose(matrix @ coef, entries @ coef, atol=1e-12)


@quick
@given(tables())
def test_moments_and_gram_matrix(table):
    matrix, entries, random = table
    tile, (rows, width) = wrap(matrix), entries.shape
    weight, part = random.random(rows), random.integers(0, 2, rows)
    shift = np.zeros(width)
    shift[: matrix.numbers.shape[1]] = random.integers(0, 2)
    moments, z = tile.zero_moments(2, width), entries - shift
    tile.add_moments(weight, part, Vectors(shift[None]), moments)
    by_part = weight * (part == np.arange(2)[:, None])
    np.testing.assert_allclose(moments, [by_part @ v for v in (z, z**2, abs(z))], atol=1e-12)
    chosen, lead = some_columns(random, width), np.ones((rows, 1))
    gram, z = np.zeros((1, len(chosen) + 1, len(chosen) + 1)), np.hstack([lead, z[:, chosen]])
    tile.add_gram(lead, Columns(chosen, width), shift[chosen], [(np.arange(rows), weight)], gram)
    np.testing.assert_allclose(tile.complete_gram(gram)[0], z.T * weight @ z, atol=1e-12)


def test_a_few_chosen_levels_take_narrower_codes():
    codes = np.arange(3000, dtype=np.uint16).reshape(1000, 3)
    tile = wrap(CodedMatrix(np.empty((1000, 0), np.float32), codes, (3000, 3000, 3000)))
    assert tile.nbytes == 6000
    assert tile.columns(Columns(np.arange(100, 300), 9000)).nbytes == 1000
