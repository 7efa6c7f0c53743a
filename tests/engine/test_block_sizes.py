"""A small budget gets small blocks, which a checkpoint does not notice."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import dprox
from dprox.data.layout import finer_bounds
from dprox.engine.execution.threads import ThreadExecutor


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=6), st.integers(2**20, 2**30))
def test_finer_bounds_keep_the_old_ones_and_fit_the_budget(heights, memory):
    bounds, line_bytes = np.cumsum([0, *heights]), 2**14
    finer = finer_bounds(bounds, int(bounds[-1]) * line_bytes, memory)
    assert set(bounds) <= set(finer) and finer[-1] == bounds[-1]
    assert np.diff(finer).min() >= 1
    assert (np.diff(finer).max() - 1) * line_bytes <= max(memory // 32, 2**21)


def test_a_fit_resumes_with_another_budget_and_other_blocks(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(60_000, 50))
    counts, run = [], ThreadExecutor.run

    def counting(self, *arguments):
        counts[-1].add(len(self.dataset.matrix.bounds) - 1)
        return run(self, *arguments)

    def fit(memory):
        counts.append(set())
        model = dprox.Lasso(0.1, solver="fista", memory=memory, checkpoint=tmp_path)
        return model.fit(X, X[:, 0] - X[:, 1])

    monkeypatch.setattr(ThreadExecutor, "run", counting)
    first, again = fit("1GB"), fit("32MB")
    assert [max(each) for each in counts] == [8, 16]
    assert again.n_passes_ < first.n_passes_
    np.testing.assert_allclose(again.coef_, first.coef_, atol=1e-6)
