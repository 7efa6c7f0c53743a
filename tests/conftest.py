from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def real_data():
    """The path of a public data file that is kept outside the project; skips where it is absent."""

    def locate(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not available")
        return REAL_DATA / name

    return locate


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    """An active client on two worker processes that all tests share."""
    from distributed import Client

    with Client(cluster) as active:
        yield active
