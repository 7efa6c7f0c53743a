"""The gaps that come from a sample of the rows, before the same judge.

The method is made to take small problems, where its sample is poor and its bound far from tight.
"""

import numpy as np
import pytest
from judging import faults, solve
from long_double import EPS
from seeded_cases import N_SEEDS, Case, make_problem

from dprox.solvers.inner import sampled_path
from dprox.solvers.problem.design import Sample

pytestmark = pytest.mark.skipif(EPS > 1e-18, reason="long double is only float64 on this platform")

CASES = [
    Case(loss="logistic"),
    Case(loss="logistic", tol="loose", weighted=True, source="float32"),
    Case(loss="logistic", penalty="factors", standardize=True, source="csr", call="path"),
    Case(loss="poisson", penalty="enet", weighted=True, source="zarr"),
    Case(loss="poisson", tol="loose", penalty="factors"),
    Case(loss="huber", tol="loose", standardize=True),
    Case(loss="huber", tol="tight", source="npy", call="path"),
    Case("scales", "logistic", standardize=True, call="path"),
    Case("scales", "poisson", tol="loose", call="path"),
    Case("times", "logistic", call="path"),
    Case("code99999999", "huber", call="path"),
    Case(loss="logistic", cut_short=True),
]


@pytest.fixture
def from_sample(monkeypatch):
    """The certificates that only the sample could give."""
    proofs, bound = [], sampled_path.sample_bound

    def recording(problem, goal, loss, share, exact, sampled):
        proof = yield from bound(problem, goal, loss, share, exact, sampled)
        if proof != problem.certify(goal, problem.penalty_at(goal.alpha), exact):
            proofs.append(proof)
        return proof

    monkeypatch.setattr(sampled_path, "sample_bound", recording)
    monkeypatch.setattr("dprox.solvers.path.tuning.SMALL_BESIDE_PASS", 0)
    for name, value in {
        "_FEWEST_ROWS": 0,
        "_ROWS_PER_COEFFICIENT": 0,
        "_LARGEST_RATE": 0.5,
    }.items():
        monkeypatch.setattr(sampled_path, name, value)
    return proofs


@pytest.mark.parametrize("seed", range(N_SEEDS))
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_claim_holds(case, seed, from_sample, tmp_path):
    problem = make_problem(case := case._replace(seed=seed))
    found = faults(case, problem, solve(case, problem, tmp_path))
    assert not found, "\n".join(found)
    assert from_sample or case.data != "plain" or case.cut_short


def test_the_judge_catches_a_sample_that_claims_too_much_of_the_loss(
    from_sample, monkeypatch, tmp_path
):
    share = Sample.share
    monkeypatch.setattr(Sample, "share", lambda *given: 20 * share(*given))
    problem = make_problem(case := Case(loss="logistic", tol="loose"))
    found = faults(case, problem, solve(case, problem, tmp_path))
    assert np.any([fault.startswith("understated gap") for fault in found])
