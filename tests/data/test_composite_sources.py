"""Subsets and joins, against NumPy's indexing and stacking."""

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csc_array, csr_array
from source_checks import check_source, mean_filled, write_plink, write_sparse

from dprox.data.matrices.dense import ArraySource
from dprox.data.matrices.joins import COLUMNS, ROWS, join
from dprox.data.matrices.subsets import subset
from dprox.data.opening import open_matrix
from dprox.errors import InputError
from dprox.tiles import lines
from dprox.tiles.mixed import MixedTile
from dprox.tiles.operands import Columns
from dprox.tiles.packed import PackedTile
from dprox.tiles.repacking import repacked

RANDOM = np.random.default_rng(0)
VALUES = np.float32(RANDOM.integers(1, 9, (40, 24)) * (RANDOM.random((40, 24)) < 0.15))
CALLS = np.where(RANDOM.random((70, 9)) < 0.1, np.nan, RANDOM.integers(0, 3, (70, 9)))
COVARIATES = RANDOM.normal(50, 9, (70, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    np.save(folder / "x.npy", VALUES)
    stored = write_sparse(zarr.open_group(folder / "x.zarr"), csr_array(VALUES), chunk=60)
    given = [VALUES.astype(np.int8), csr_array(VALUES), csc_array(VALUES), folder / "x.npy", stored]
    return [*map(open_matrix, given), ArraySource(VALUES, transposed=True)]


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    return open_matrix(write_plink(tmp_path_factory.mktemp("bed") / "set", CALLS))


def some(random, count):
    """None, or positions that are in order or shuffled."""
    chosen = random.permutation(count)[: random.integers(1, count + 1)]
    return [None, chosen, np.sort(chosen), np.sort(chosen)][random.integers(4)]


def picked(values, rows, columns):
    values = values if rows is None else values[rows]
    return values if columns is None else values[:, columns]


@settings(max_examples=25)
@given(form=st.integers(0, 5), seed=st.integers(0, 999))
def test_a_subset_of_a_subset_is_that_of_numpy(forms, form, seed):
    random, source, expected = np.random.default_rng(seed), forms[form], VALUES
    for _ in range(2):
        rows, columns = (some(random, count) for count in expected.shape)
        source, expected = subset(source, rows, columns), picked(expected, rows, columns)
    check_source(source, expected)


@settings(max_examples=25)
@given(
    pair=st.tuples(st.integers(0, 5), st.integers(0, 5)),
    axis=st.sampled_from([ROWS, COLUMNS]),
    seed=st.integers(0, 999),
)
def test_sources_of_any_two_layouts_join(forms, pair, axis, seed):
    joined, expected = join([forms[at] for at in pair], axis), np.concatenate([VALUES] * 2, axis)
    check_source(joined, expected)
    rows, columns = (some(np.random.default_rng(seed), count) for count in expected.shape)
    check_source(subset(joined, rows, columns), picked(expected, rows, columns), 30)


def test_sources_of_other_heights_are_refused(forms, bed):
    with pytest.raises(InputError, match=r"they have \[40, 70\] rows"):
        join([forms[0], bed], COLUMNS)


@settings(max_examples=40)
@given(length=st.integers(1, 200), seed=st.integers(0, 999))
def test_repacking_keeps_the_chosen_calls(length, seed):
    random = np.random.default_rng(seed)
    codes = random.integers(256, size=(3, -(-length // 4)), dtype=np.uint8)
    tile, samples = PackedTile(codes, length, random.random(3)), some(random, length)
    found = repacked(tile, Columns(samples, length))
    np.testing.assert_array_equal(found.dense().values, picked(tile.dense().values, None, samples))


def test_a_subset_of_genotypes_stays_packed_and_has_its_own_means(bed):
    rows, columns = np.arange(3, 70, 2), np.array([0, 4, 5, 8])
    chosen = subset(bed, rows, columns)
    check_source(chosen, mean_filled(picked(CALLS, rows, columns)))
    assert chosen.nbytes == chosen.take(np.arange(4)).nbytes == 4 * (9 + 4)


def test_covariates_ride_beside_packed_calls(bed):
    source = join([bed, ArraySource(COVARIATES), bed], COLUMNS)
    order = RANDOM.permutation(21)
    expected = np.hstack([mean_filled(CALLS), COVARIATES, mean_filled(CALLS)]).T.astype(float)
    pieces = list(source.take(np.arange(21)).split(5))
    tile, expected = pieces[0].assemble(iter(pieces), 21, np.empty).take(order), expected[order]
    assert type(tile) is MixedTile
    assert tile.nbytes < expected.nbytes / 8
    np.testing.assert_array_equal(tile.transposed().values, expected.T)
    vectors, factors, total = RANDOM.random((2, 70)), RANDOM.random((2, 21)), np.zeros((2, 70))
    np.testing.assert_allclose(tile.matmul(vectors), vectors @ expected.T)
    tile.rmatmul(factors, total)
    np.testing.assert_allclose(total, factors @ expected)
    shift, *sums = tile.line_moments(vectors[0], np.zeros(70, np.intp), 1)
    less, every = expected - shift[:, None], np.arange(21)
    np.testing.assert_allclose(sums, [less @ vectors[0], less**2 @ vectors[0]], atol=1e-9)
    products = lines.products(tile.arrays, every, shift, vectors, lines.ALL)
    np.testing.assert_allclose(products, vectors @ less.T, atol=1e-9)
    lines.add_combinations(tile.arrays, every, shift, -factors, total)
    np.testing.assert_allclose(total, np.outer(factors @ shift, np.ones(70)))
