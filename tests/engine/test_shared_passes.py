"""Several fits of one matrix read it together, and end as each would alone."""

import threading
from functools import partial

import numpy as np
import pytest
from bed_reader import to_bed
from sklearn.base import clone

import dprox
from dprox.engine.reductions.panels import EachPanel
from dprox.fit.sharing import share_passes


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (400, 9000)).astype(np.int8)
    to_bed(bed := tmp_path_factory.mktemp("traits") / "cohort.bed", X)
    traits = X[:, :40].reshape(400, 4, 10).sum(axis=2).T + rng.standard_normal((4, 400))
    return bed, X, traits, rng.random((4, 400)) > 0.1


@pytest.mark.parametrize("memory", [None, "20MB"])
def test_traits_share_their_passes(cohort, monkeypatch, memory):
    bed, _, traits, known = cohort
    passes, run = [], EachPanel.run
    monkeypatch.setattr(EachPanel, "run", lambda *given: passes.append(1) or run(*given))
    models = [dprox.Lasso(alpha, memory=memory) for alpha in (0.1, 0.15, 0.2)]
    models.append(dprox.SparseLogisticRegression(0.04, memory=memory))
    cases = list(zip(models, [*traits[:3], traits[3] > 6], known, strict=True))
    alone = [clone(model).fit(bed, y, sample_weight=own) for model, y, own in cases]
    apart, passes[:] = len(passes), []
    together = share_passes([partial(m.fit, bed, y, sample_weight=own) for m, y, own in cases])
    assert 0 < len(passes) <= apart / 2
    for one, other in zip(alone, together, strict=True):
        assert other.result_.converged
        np.testing.assert_allclose(one.coef_, other.coef_, atol=1e-5)


def test_a_fault_in_one_fit_ends_them_all(cohort):
    bed, X, traits, _ = cohort
    threads = threading.active_count()
    fits = [partial(dprox.Lasso(0.1).fit, bed, y) for y in (traits[0], traits[1, :-1], traits[2])]
    with pytest.raises(dprox.InputError, match="399"):
        share_passes(fits)
    assert threading.active_count() <= threads
    spoiled = np.asfortranarray(np.where(np.arange(9000) == 77, np.nan, X))
    with pytest.raises(dprox.InputError, match="77"):
        share_passes([partial(dprox.Lasso(0.1).fit, spoiled, y) for y in traits])


def test_only_as_many_fits_are_under_way_as_the_budget_has_room_for(cohort, traced_peak):
    bed, _, traits, _ = cohort
    memory, under_way, counts = 10_000_000, set(), []

    def fit(number):
        under_way.add(number)
        counts.append(len(under_way))
        converged = dprox.Lasso(0.15, memory=memory).fit(bed, traits[number % 4]).result_.converged
        under_way.remove(number)
        return converged

    results, peak = traced_peak(lambda: share_passes([partial(fit, k) for k in range(6)]))
    assert results == [True] * 6
    assert max(counts) == 2
    assert peak <= memory
