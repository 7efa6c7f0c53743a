"""What a newcomer from scikit-learn sees after a first guess."""

import numpy as np
import pytest

import dprox

X = np.random.default_rng(0).normal(size=(20, 3))
KINDS = ["Lasso", "ElasticNet", "SparseLogisticRegression", "GeneralizedLinearModel"]


@pytest.mark.parametrize("name", [kind + ending for kind in KINDS for ending in ("", "CV")])
def test_an_unknown_option_is_refused_in_the_estimators_own_name(name):
    with pytest.raises(TypeError, match=rf"^{name}\.__init__.*n_jobs"):
        getattr(dprox, name)(n_jobs=2)


@pytest.mark.parametrize("row", [{"a": 1}, [{"a": 1}]])
def test_a_dict_is_refused_with_the_way_to_a_frame(row):
    with pytest.raises(dprox.InputError, match="DataFrame"):
        dprox.Lasso().fit(X, X[:, 0]).predict(row)


def test_a_dataset_prints_as_one_line():
    assert repr(dprox.open_dataset(X)) == "<Dataset of 20 rows and 3 features>"
    dataset = dprox.open_dataset(X, target=X[:, 0], folds=np.arange(20) % 2)
    assert repr(dataset) == "<Dataset of 20 rows and 3 features, with target, folds>"
