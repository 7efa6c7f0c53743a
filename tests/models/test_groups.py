"""Folds from groups, and from a column."""

from dataclasses import replace

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from model_oracles import make_data
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dprox
from dprox.data.opening import open_dataset
from dprox.fit.request import Labels
from dprox.models.validation.folds import plan_batches
from dprox.models.validation.strata import Strata

pytestmark = pytest.mark.filterwarnings("ignore:The validation error is still falling")
OPTIONS = {"alphas": [1.0, 0.1, 0.01], "tol": 1e-12}
X, Y = make_data(n=60)
GROUPS = np.array(list("abcdefg"))[np.arange(60) ** 2 // 520]


def test_a_group_splitter_equals_scikit_learn_also_through_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            make_pipeline(StandardScaler(), kind(cv=GroupKFold(3), **OPTIONS))
            for kind in (dprox.LassoCV, linear_model.LassoCV)
        )
        for pipeline in ours, theirs:
            pipeline.fit(X, Y, groups=GROUPS)
        search = GridSearchCV(dprox.Lasso(), {"alpha": [0.1, 100]}, cv=GroupKFold(2))
        assert search.fit(X, Y, groups=GROUPS).best_params_ == {"alpha": 0.1}
    assert_allclose(ours[-1].mse_path_, theirs[-1].mse_path_, rtol=1e-6)
    direct = dprox.LassoCV(cv=GroupKFold(3), **OPTIONS).fit(ours[0].transform(X), Y, groups=GROUPS)
    assert_allclose(direct.mse_path_, theirs[-1].mse_path_, rtol=1e-6)


@given(st.lists(st.integers(1, 30), min_size=8, max_size=30), st.integers(2, 4))
def test_a_count_keeps_groups_whole_and_spreads_a_rare_class(sizes, count):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    y = (groups < count) & (np.diff(groups, prepend=-1) > 0)
    dataset = replace(open_dataset(np.zeros((len(y), 1)), y), groups=groups)
    labels = Labels(np.array([False, True]), np.ones(2))
    (batch,) = plan_batches(count, Strata(dataset, labels), seed=0)
    assert len(set(zip(groups, batch.parts, strict=True))) == len(sizes)
    assert sorted(batch.parts[y]) == list(range(count))
    assert np.ptp(np.bincount(batch.parts)) <= max(sizes)


@pytest.mark.parametrize("labels", [["train", "valid", "train"], [False, True], [-1, 0, 1]])
def test_rows_that_a_column_marks_for_training_are_never_validated_on(labels):
    folds = np.resize(labels, len(Y))
    model = dprox.LassoCV(**OPTIONS).fit(replace(open_dataset(X, Y), folds=folds))
    numbers = np.unique(folds, return_inverse=True)[1] - 1
    expected = linear_model.LassoCV(cv=PredefinedSplit(numbers), **OPTIONS).fit(X, Y)
    assert_allclose(model.mse_path_.squeeze(), expected.mse_path_, rtol=1e-6)


def test_unusable_groups_and_folds_are_refused():
    with pytest.raises(dprox.InputError, match="at least 5 groups, but there are 2"):
        dprox.LassoCV().fit(X, Y, groups=np.arange(60) % 2)
    with pytest.raises(dprox.InputError, match=r"groups.* NaN"):
        dprox.LassoCV().fit(X, Y, groups=np.where(Y > 0, np.nan, Y))
    with pytest.raises(dprox.InputError, match="only 'train'"):
        dprox.LassoCV().fit(replace(open_dataset(X, Y), folds=np.full(60, "train")))
