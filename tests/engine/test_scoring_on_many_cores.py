"""Rankings take much memory on each thread, so fewer threads tally them, in no more passes."""

import numpy as np
import pytest
from designs import Counted, correlated

import dprox
from dprox.data.source import Dataset
from dprox.engine.execution.threads import PLANNED_TOTALS, ThreadExecutor
from dprox.engine.reductions.tallies import Tallies


def test_64_threads_score_in_the_passes_of_four(monkeypatch):
    X, y = correlated(6400, 4, support=2, seed=0)
    threads_for, passes = ThreadExecutor._threads_for, []

    def noting(executor, job):
        count = threads_for(executor, job)
        if any(isinstance(each, Tallies) for each in getattr(job, "reductions", ())):
            passes.append(count)
        return count

    def fit(threads):
        monkeypatch.setattr("dprox.engine.execution.executors.usable_threads", lambda *_: threads)
        source = Counted(X)
        source.bounds = np.linspace(0, len(X), 65).astype(int)
        passes.clear()
        model = dprox.SparseLogisticRegressionCV(alphas=6, cv=3, scoring="roc_auc", memory=2**24)
        return model.fit(Dataset(source, {"target": y > 0})), list(passes)

    monkeypatch.setattr(ThreadExecutor, "_threads_for", noting)
    (few, planned), (many, taken) = fit(PLANNED_TOTALS), fit(64)
    assert planned and taken == planned
    assert many.alpha_ == pytest.approx(few.alpha_)
