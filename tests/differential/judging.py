"""Fits a case with dprox, and checks each of its claims in long double."""

import warnings
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from long_double import LONG, Objective, Rows, minimize
from seeded_cases import SOURCES, TOLS

import dprox
from dprox.fit.session import Session

DEFAULT_TOL = 1e-6
OWN_SHARE = 1e-3  # of its own objective: the most that a gap may be at the default tol
ROUNDING_SHARE = 1e-12  # of the null objective: a gap this small counts as rounding
SMALL_BUDGET = "1MB"


class Claim(NamedTuple):
    """What dprox says of one solution. Fold 0 trains on all rows."""

    fold: int
    alpha: float
    point: np.ndarray
    objective: float
    gap: float
    converged: bool


class Answer(NamedTuple):
    claims: list[Claim]
    result: object
    curve: object  # None without cross-validation
    numpy_warnings: list[str]


def claims_during(call):
    """A call's result, and every fold's solutions. Only this function looks inside dprox."""
    claims, original = [], Session.fit

    def recording(*arguments, **options):
        fit = original(*arguments, **options)
        for fold, proofs in enumerate(fit.certificates):
            points = np.hstack([fit.coefs[fold].toarray(), fit.intercepts[fold]])
            for alpha, point, proof in zip(fit.alphas, points, proofs, strict=True):
                claims.append(
                    Claim(fold, alpha, point, proof.objective, proof.gap, proof.converged)
                )
        return fit

    with patch.object(Session, "fit", recording):
        return call(), claims


def solve(case, problem, directory):
    X = SOURCES[case.source](problem.X, directory)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (result, curve, returned), claims = claims_during(lambda: _call(case, problem, X))
    escaped = {str(warning.message) for warning in caught if warning.category is RuntimeWarning}
    # What the user is handed must be among the solutions that are judged.
    for alpha, point, gap in returned:
        same = [claim for claim in claims if (claim.fold, claim.alpha) == (0, alpha)][-1]
        np.testing.assert_array_equal(np.append(point, gap), np.append(same.point, same.gap))
    return Answer(claims, result, curve, sorted(escaped))


def _call(case, problem, X):
    """The result, the validation curve, and each returned alpha with its point and gap."""
    weights = problem.weights if case.weighted else None
    options = {
        "loss": case.loss,
        "l1_ratio": problem.l1_ratio,
        "penalty_factor": problem.factors if case.penalty == "factors" else None,
        "standardize": case.standardize,
        "tol": TOLS[case.tol],
        "max_iter": case.max_iter,
        "memory": SMALL_BUDGET if case.small_budget else None,
    }
    if case.call == "single":
        model = dprox.GeneralizedLinearModel(problem.alphas[0], **options)
        model.fit(X, problem.y, sample_weight=weights)
        point = np.append(model.coef_, model.intercept_)
        return model.result_, None, [(model.alpha, point, model.dual_gap_)]
    if case.call == "path":
        path, curve = (
            dprox.path(X, problem.y, problem.alphas, sample_weight=weights, **options),
            None,
        )
    else:
        model = dprox.GeneralizedLinearModelCV(alphas=problem.alphas, cv=problem.folds, **options)
        model.fit(X, problem.y, sample_weight=weights)
        path, curve = model.path_, model.curve_
    points = np.column_stack([path.coefs.toarray(), path.intercepts])
    return path.result, curve, list(zip(path.alphas, points, path.gaps, strict=True))


class Fold:
    """One fold's objectives, and its intercept-only model."""

    def __init__(self, case, problem, number):
        self._case, self._problem = case, problem
        self._held_out = problem.folds == number - 1
        self.rows = self._rows(~self._held_out)
        self._scales = self.rows.deviations() if case.standardize else LONG(1)
        zeros = np.zeros(1, LONG)
        alone = Objective(self._rows(~self._held_out, n_columns=0), zeros, zeros)
        self.null_point = np.append(np.zeros(problem.X.shape[1]), minimize(alone, zeros))
        self.null = self.rows.value(self.null_point)

    def _rows(self, chosen, n_columns=None):
        X, y, weights = (array[chosen & (self._problem.weights > 0)] for array in self._problem[:3])
        return Rows(X[:, :n_columns], y, weights, self._case.loss)

    def validation_rows(self):
        return self._rows(self._held_out)

    def objective(self, alpha):
        strengths = LONG(alpha) * np.append(self._problem.factors, 0)
        ratio = LONG(self._problem.l1_ratio)
        l1, l2 = strengths * ratio * self._scales, strengths * (1 - ratio) * self._scales**2
        return Objective(self.rows, l1, l2)

    def excess(self, claim):
        """How far the claim's point is above the minimum, at the least."""
        objective, point = self.objective(claim.alpha), claim.point.astype(LONG)
        best = minimize(objective, min(self.null_point, point, key=objective))
        slack = objective.rounding(point) + objective.rounding(best)
        return objective(point) - objective(best) - slack


def faults(case, problem, answer):
    """A line for each thing that is wrong with an answer."""
    numbers = range(problem.folds.max() + 2 if case.call == "cv" else 1)
    folds = [Fold(case, problem, number) for number in numbers]
    final = {(claim.fold, claim.alpha): claim for claim in answer.claims}
    assert set(final) == {(number, alpha) for number in numbers for alpha in problem.alphas}

    found = [f"NumPy warning: {message}" for message in answer.numpy_warnings]
    for claim in answer.claims:
        where = f"(fold {claim.fold}, alpha {claim.alpha:.3g})"
        found += [f"{fault} {where}" for fault in _claim_faults(case, folds[claim.fold], claim)]
    result = answer.result
    if not abs(result.null_objective - folds[0].null) <= 1e-8 * folds[0].null:
        found.append(f"wrong null objective: {result.null_objective} for {folds[0].null}")
    if result.converged and not all(claim.converged for claim in final.values()):
        found.append("false status: converged, though a solution is not")
    if case.must_converge and not result.converged:
        found.append(f"not converged: {result.status.value}")
    if answer.curve is not None:
        for number in numbers[1:]:
            claims = [final[number, alpha] for alpha in answer.curve.alphas]
            errors = answer.curve.errors[:, number - 1]
            found += _validation_faults(case, folds[number], claims, errors)
    return found


def _claim_faults(case, fold, claim):
    """Each comparison is written so that NaN fails it."""
    if not np.isfinite(claim.point).all() or claim.gap is None or not claim.gap >= 0:
        yield f"no usable solution: gap {claim.gap}"
        return
    objective, point = fold.objective(claim.alpha), claim.point.astype(LONG)
    value, excess = objective(point), fold.excess(claim)
    if not excess <= claim.gap:
        yield f"understated gap: {claim.gap:.3g}, but a point is better by {excess:.3g}"
    # The last factor allows for dprox's own rounding of the null objective.
    allowed = (TOLS[case.tol] or DEFAULT_TOL) * fold.null * (1 + 1e-8)
    if not abs(claim.objective - value) <= max(allowed, claim.gap) + objective.rounding(point):
        yield f"wrong objective: {claim.objective:.12g} for {value:.12g}"
    if case.tol == "default":
        allowed = min(allowed, max(OWN_SHARE * (value + claim.gap), ROUNDING_SHARE * fold.null))
    if claim.converged and not claim.gap <= allowed:
        yield f"converged too soon: gap {claim.gap:.3g}, where {allowed:.3g} is allowed"


def _validation_faults(case, fold, claims, errors):
    rows, scale = fold.validation_rows(), 2 if case.loss == "squared" else 1
    for claim, error in zip(claims, errors / scale, strict=True):
        point = claim.point.astype(LONG)
        value = rows.value(point)
        slack = (
            1e-6 * value + ROUNDING_SHARE * fold.null + rows.rounding(point, np.finfo(float).eps)
        )
        overflows = error == np.inf and value > np.finfo(float).max
        if not (overflows or abs(error - value) <= slack):
            where = f"(fold {claim.fold}, alpha {claim.alpha:.3g})"
            yield f"wrong validation error: {scale * error:.9g} for {scale * value:.9g} {where}"
