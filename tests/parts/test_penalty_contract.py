import pickle
from dataclasses import fields

import cvxpy as cp
import numpy as np
import pytest
from convex_oracle import GROUPS, N_COLUMNS, PENALTIES, penalty_terms
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from dprox import InputError, check_prox
from dprox.penalties import L1, MCP, SCAD, Box, ElasticNet, GroupL1, L2Ball, Simplex, resolve
from dprox.penalties.base import Scaled

EVERY = PENALTIES | {"mcp": MCP(0.7), "scad": SCAD(0.7), "scaled": Scaled(L1(), 0.4)}
SHAPES = [(N_COLUMNS,), (N_COLUMNS, 3)]


def each(keep=lambda penalty: True):
    chosen = {name: penalty for name, penalty in EVERY.items() if keep(penalty)}
    return pytest.mark.parametrize("penalty", chosen.values(), ids=chosen)


def point_and_steps(penalty, shape, seed=0):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=shape) * 2
    v.flags.writeable = False
    steps = penalty.allowed_steps(rng.uniform(0.05, 2, N_COLUMNS))
    return v, steps.reshape(-1, *[1] * (len(shape) - 1))


@each()
@settings(max_examples=6)
@given(seed=st.integers(0, 2**16), shape=st.sampled_from(SHAPES))
def test_prox_solves_its_defining_problem(penalty, seed, shape):
    assert check_prox(penalty, *point_and_steps(penalty, shape, seed)) < 1e-9


@each(lambda penalty: penalty in PENALTIES.values())
def test_prox_and_value_match_cvxpy(penalty):
    v, steps = point_and_steps(penalty, SHAPES[1])
    x = cp.Variable(v.shape)
    term, constraints = penalty_terms(penalty, x)
    distance = cp.sum_squares(cp.multiply(steps**-0.5, x - v)) / 2
    least = cp.Problem(cp.Minimize(term + distance), constraints).solve(cp.CLARABEL)
    answer = penalty.prox(v, steps)
    assert_allclose(answer, x.value, atol=2e-3)
    cost = penalty.value(answer) + np.sum((answer - v) ** 2 / steps) / 2
    assert cost == pytest.approx(least, abs=1e-6)


@each(lambda penalty: penalty.conjugate(np.zeros(N_COLUMNS)) is not None)
@pytest.mark.parametrize("shape", SHAPES)
def test_conjugate_meets_fenchels_inequality_tightly(penalty, shape):
    v, steps = point_and_steps(penalty, shape)
    x = penalty.prox(v, steps)
    slope = (v - x) / steps  # a subgradient at x, where the inequality is an equality
    if not getattr(penalty, "positive", False):
        assert penalty.dual_scale(slope) == pytest.approx(1)
    assert penalty.value(x) + penalty.conjugate(slope) == pytest.approx(np.vdot(slope, x))

    other = 10 * v
    other[penalty.free(N_COLUMNS)] = 0
    other *= penalty.dual_scale(other)
    far = penalty.prox(1e3 * other, 1e3)
    assert penalty.value(far) + penalty.conjugate(other) >= np.vdot(other, far) - 1e-8


@each(lambda penalty: penalty.entry_strength(np.ones(N_COLUMNS)) is not None)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_column_leaves_zero_at_its_entry_strength(penalty, shape):
    v, _ = point_and_steps(penalty, shape)
    for column, entry in enumerate(penalty.entry_strength(v)):
        if column in penalty.free(N_COLUMNS):
            assert entry == np.inf
            continue
        assert not penalty.scaled(1.01 * entry + 1e-9).prox(0.1 * v, 0.1)[column].any()
        assert penalty.scaled(0.99 * entry + 1e-9).prox(0.1 * v, 0.1)[column].any() == (entry > 0)


@each(lambda penalty: penalty.entry_strength(np.ones(N_COLUMNS)) is not None)
def test_restriction_is_the_penalty_with_other_columns_at_zero(penalty):
    v, _ = point_and_steps(penalty, SHAPES[1])
    columns = penalty.closure(np.array([4, 3]))[::-1]
    assert {3, 4} <= set(columns)
    part, whole = penalty.restrict(columns), np.zeros_like(v)
    whole[columns] = part.prox(v[columns], 0.5)
    assert_allclose(whole[columns], penalty.prox(v, 0.5)[columns])
    assert part.value(whole[columns]) == pytest.approx(penalty.value(whole))


@each(lambda penalty: penalty.coordinate_form(N_COLUMNS) is not None)
def test_coordinate_form_has_the_same_prox(penalty):
    v, steps = point_and_steps(penalty, SHAPES[0])
    l1, l2, lower, upper = penalty.coordinate_form(N_COLUMNS)
    shrunk = np.sign(v) * np.maximum(np.abs(v) - steps * l1, 0) / (1 + steps * l2)
    assert_allclose(np.clip(shrunk, lower, upper), penalty.prox(v, steps))


@each(lambda penalty: penalty.convex)
def test_scaling_the_penalty_is_scaling_the_step(penalty):
    v, steps = point_and_steps(penalty, SHAPES[0])
    assert_allclose(penalty.scaled(0.3).prox(v, steps), penalty.prox(v, 0.3 * steps), atol=1e-12)


@each()
def test_fields_and_pickles_rebuild_an_equal_penalty(penalty):
    arguments = {field.name: getattr(penalty, field.name) for field in fields(penalty)}
    assert type(penalty)(**arguments) == penalty == pickle.loads(pickle.dumps(penalty))
    assert sum(penalty == other for other in EVERY.values()) == 1


@pytest.mark.parametrize(
    ("penalty", "slope"),
    [
        (MCP(2.0, 3.0).scaled(0.5), lambda t: max(1 - t / 3, 0)),
        (SCAD(2.0, 3.7).scaled(0.5), lambda t: min(1, max(3.7 - t, 0) / 2.7)),
    ],
)
@pytest.mark.parametrize("size", [0.5, 2.0, 9.0])
def test_tapered_penalties_integrate_their_published_slopes(penalty, slope, size):
    assert penalty.value(np.array([-size])) == pytest.approx(quad(slope, 0, size)[0])


@pytest.mark.parametrize("penalty", [Simplex(), L2Ball(), resolve("l1_ball")])
@given(size=st.floats(-8, 18), seed=st.integers(0, 2**16))
def test_projections_are_feasible_at_any_scale(penalty, size, seed):
    rng = np.random.default_rng(seed)
    v, steps = rng.normal(size=20) * 10**size, 10 ** rng.uniform(-8, 8, 20)
    assert penalty.value(penalty.prox(v, steps)) == 0


def test_groups_may_be_labels_or_lists():
    assert GroupL1(["a", "b", "b", "a", "c", "b"]) == GroupL1(GROUPS)


@pytest.mark.parametrize("penalty", [L1(factors=[1, np.inf]), GroupL1([0, 1], weights=[1, np.inf])])
def test_exclusion_survives_zero_strength(penalty):
    assert_array_equal(penalty.scaled(0).prox(np.ones(2), 1.0), [1, 0])
    assert_array_equal(penalty.scaled(0).free(2), [0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L1(-1), "strength"),
        (lambda: L1(np.nan), "strength"),
        (lambda: ElasticNet(l1_ratio=2), "l1_ratio"),
        (lambda: L1(factors=[1, -1]), "non-negative"),
        (lambda: L1(factors=[1, np.nan]), "NaN"),
        (lambda: L1(factors=[1, 1]).validate(3), "2 entries, but the data has 3 columns"),
        (lambda: GroupL1([[0, 1], [1, 2]]), "overlap in column 1: give each group its own copy"),
        (lambda: GroupL1([[0], [2]]), "column 1 is in no group"),
        (lambda: GroupL1([[0], []]), "one or more column numbers"),
        (lambda: GroupL1(3), "labels or lists"),
        (lambda: GroupL1([0, 1], weights=[1]), "1 group weights for 2 groups"),
        (lambda: Box([0, 2], 1), "empty in column 1"),
        (lambda: Simplex(0), "total"),
        (lambda: SCAD(gamma=1), "gamma"),
        (lambda: resolve("lasso?"), "one of l1"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("groups", [[0, [1, 2]], [{0}, {1, 2}], [[0], range(1, 3)], list("abb")])
def test_groups_may_be_written_in_several_ways(groups):
    assert GroupL1(groups) == GroupL1([0, 1, 1])


@pytest.mark.parametrize("groups", [{"a": [0, 1]}, {0, 1}, [0, None, 1]])
def test_groups_without_an_order_or_a_label_are_refused(groups):
    with pytest.raises(InputError, match="group"):
        GroupL1(groups)
