"""Fetched columns are joined a piece at a time."""

import weakref

import numpy as np
import pytest
from scipy import sparse

from dprox.engine.held import join_pieces
from dprox.tiles.sparse import SparseTile


@pytest.mark.parametrize("n_pieces", [1, 4])
def test_sparse_pieces_that_go_to_scratch_are_freed_before_the_next_is_made(n_pieces):
    X = sparse.random_array((40, 300), density=0.2, format="csr", random_state=0)
    made = []

    def piece(lines):
        assert not any(earlier() for earlier in made)
        made.append(weakref.ref(tile := SparseTile(X[lines])))
        return tile

    whole = join_pieces(map(piece, np.split(np.arange(40), n_pieces)), 40, in_scratch=True)
    assert len(made) == n_pieces
    np.testing.assert_array_equal(whole.dense().values, X.toarray())
