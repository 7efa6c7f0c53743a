import pytest


@pytest.fixture(params=["auto", "fista"])
def fit(request):
    """`fit(model, X, y, ...)` with each solver; in several chunks if a cluster is asked for."""
    solver, _, place = request.param.partition(" on ")
    if place:
        request.getfixturevalue("client")

    def run(model, X, y, **vectors):
        if place:
            import dask.array as da

            X = da.from_array(X, chunks=(len(X) // 3 + 1, -1))
        return model.set_params(solver=solver).fit(X, y, **vectors)

    return run
