from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dprox.engine.execution.cluster.placement import (
    ONE_PASS_PATIENCE_SECONDS,
    PATIENCE_SECONDS,
    Placement,
)


@pytest.fixture(autouse=True, scope="module")
def usual_patience():
    """The session's clusters, if any has started, have made it endless."""
    with patch.multiple(
        Placement.__module__,
        PATIENCE_SECONDS=PATIENCE_SECONDS,
        ONE_PASS_PATIENCE_SECONDS=ONE_PASS_PATIENCE_SECONDS,
    ):
        yield


def placed(blocks, workers):
    placement = Placement(10 * np.arange(blocks + 1))
    placement.assign(workers, {})
    return placement


def run_pass(placement, seconds_per_block):
    counts = Counter(placement.owners)
    placement.observe({one: (10 * n, n * seconds_per_block[one]) for one, n in counts.items()})
    return placement.rebalance(list(seconds_per_block))


@given(st.integers(1, 200), st.integers(2, 20))
def test_shares_are_even_and_only_the_blocks_of_a_lost_worker_move(blocks, count):
    workers = list(range(count))
    placement = placed(blocks, workers)
    before = list(placement.owners)
    assert np.ptp([before.count(worker) for worker in workers]) <= 1
    placement.assign(workers[1:], {})
    assert placement.rebalance(workers[1:]) == {}
    assert all(old in (0, new) for old, new in zip(before, placement.owners, strict=True))
    assert np.ptp([placement.owners.count(worker) for worker in workers[1:]]) <= 1


def test_a_new_worker_takes_its_share_and_nothing_else_moves():
    placement = placed(60, "ab")
    placement.assign("abc", {})
    assert placement.rebalance("abc") == {"a": list(range(20, 30)), "b": list(range(50, 60))}
    assert Counter(placement.owners) == {"a": 20, "b": 20, "c": 20}


def test_a_slow_worker_gets_less_until_it_recovers():
    placement = placed(60, "ab")
    assert run_pass(placement, {"a": 0.1, "b": 0.5}) == {}
    run_pass(placement, {"a": 0.1, "b": 0.5})
    assert Counter(placement.owners) == {"a": 50, "b": 10}
    for _ in range(2):
        run_pass(placement, {"a": 0.1, "b": 0.1})
    assert Counter(placement.owners) == {"a": 30, "b": 30}


def test_one_hiccup_moves_nothing():
    placement = placed(60, "ab")
    for slow in (0.5, 0.1, 0.5, 0.11):
        assert run_pass(placement, {"a": 0.1, "b": slow}) == {}


def test_a_slow_first_pass_and_a_little_noise_move_nothing():
    placement = placed(60, "ab")
    assert run_pass(placement, {"a": 0.001, "b": 0.5}) == {}  # one of them compiles a kernel
    assert run_pass(placement, {"a": 0.002, "b": 0.001}) == {}


def test_blocks_persisted_on_one_worker_are_shared_once_that_pays():
    placement = Placement(10 * np.arange(9))
    placement.assign("ab", dict.fromkeys(range(8), "a"))
    assert placement.rebalance("ab") == {}
    for _ in range(2):
        run_pass(placement, {"a": 1.0, "b": 1.0})
    assert Counter(placement.owners) == {"a": 4, "b": 4}
