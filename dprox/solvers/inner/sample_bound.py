"""A duality gap that is second order in the gradient's error, from a sample of the rows.

The ordinary gap replaces every row's loss by its tangent at x. Here the sampled rows take their
tangents at another point z. With F the loss on all rows, and c * M the part of it that the sample's
loss M accounts for, F - c * M is convex, so this plane lies below F:

    slope:        grad F(x) + c * (grad M(z) - grad M(x))
    height at x:  F(x) - c * (M(x) - M(z) - <grad M(z), x - z>)

That holds for any z. Newton steps on the sample seek the z for which the slope is one that the
penalty can balance. The gap is then about 1 / c times the true error, and no pass is needed.

It is enough that F - c * M lies above its tangent at x. The Cox loss does so for a smaller c, which
`Sums.discount` gives.
"""

import numpy as np

from dprox.solvers.inner.sample_loss import OnSample, SampleLoss
from dprox.solvers.outcome import Certificate
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation

_STEPS = 6
_LEAST_SHARE = 1e-9  # below this, the bound is no better than the tangent's
_SPARED = 0.2  # of the allowed gap, for aiming at a smaller alpha


def sample_bound(
    problem: Problem,
    goal: Goal,
    loss: SampleLoss,
    share: float,
    exact: Evaluation,
    sampled: Evaluation,
) -> OnSample[Certificate]:
    """The best certificate for a point, given F and M there. `share` is c."""
    penalty, x = problem.penalty_at(goal.alpha, goal.fold), exact.x
    proof = problem.certify(goal, penalty, exact)
    if proof.gap is None or not share > _LEAST_SHARE:
        return proof
    fold = problem.folds[goal.fold]
    allowed = problem.allowed_gap(fold, proof.objective)
    # A slope just past a threshold costs far more than one just within it, so aim at a smaller
    # alpha. Sparing a share e of it adds e * penalty to the gap, and at most e^2 * objective / c.
    spared = (
        _SPARED
        * allowed
        / max(penalty.value(x), np.sqrt(allowed * fold.null_objective / share), allowed)
    )
    aim = problem.penalty_at(goal.alpha * (1 - spared) / share, goal.fold)
    rounding, other, slope = problem.data_rounding(goal, exact), sampled, exact.gradient
    for _ in range(0 if proof.converged else _STEPS):
        step = loss.step(goal.alpha, aim, other.x, slope / share)
        if not share * step.gain < allowed:
            break
        other = yield step.x
        slope = exact.gradient + share * (other.gradient - sampled.gradient)
        drop = sampled.value - other.value - float(np.vdot(other.gradient, x - other.x))
        if not (np.isfinite(drop) and np.isfinite(slope).all()):
            break
        errors = rounding + share * (rounding + problem.data_rounding(goal, other))
        own = problem.certify(goal, penalty, exact._replace(gradient=slope), share * drop, errors)
        if own.converged:
            return own
    return proof
