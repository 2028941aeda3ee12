import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from gpu_nestcv.estimators.cuts import Cutter

seeds = st.integers(0, 10**6)


@given(seed=seeds, count=st.integers(2, 6), grouped=st.booleans())
def test_folds_divide_the_rows_and_keep_groups_whole(seed, count, grouped):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.arange(90) // 3) if grouped else np.arange(90)
    strata = np.minimum(groups % 5, 2)
    cuts = Cutter(strata, groups if grouped else None, None, seed).folds(count)
    assert_array_equal(np.sort(np.concatenate([held for _, held in cuts])), np.arange(90))
    for train, held in cuts:
        assert len(train) + len(held) == 90
        assert not set(groups[train]) & set(groups[held])
        shortfall = np.bincount(strata[held], minlength=3) - np.bincount(strata) / count
        assert np.abs(shortfall).max() < (3 if grouped else 1)


@given(seed=seeds, count=st.integers(2, 4), grouped=st.booleans())
def test_with_time_the_held_rows_follow_the_training_rows(seed, count, grouped):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.arange(120) // 4)
    time = 10 * (groups // 2) + random.integers(0, 10, 120)  # pairs of groups overlap in time
    cutter = Cutter(np.zeros(120, int), groups if grouped else None, time, seed)
    cuts = cutter.folds(count)
    assert len(cuts) == count
    for train, held in [*cuts, cutter.holdout(0.2)]:
        assert time[train].max() < time[held].min()
        assert not (grouped and set(groups[train]) & set(groups[held]))
    assert abs(len(held) - 24) <= 4 and len(train) + len(held) == 120


def test_a_holdout_has_its_share_of_each_class():
    strata = np.repeat([0, 1], [160, 40])
    _, held = Cutter(strata, None, None, 0).holdout(0.25)
    assert np.bincount(strata[held]).tolist() == [40, 10]


def test_a_class_of_one_row_is_always_trained_on():
    cutter = Cutter(np.repeat([0, 1, 2], [10, 10, 1]), None, None, 0)
    assert all(20 in train for train, _ in [*cutter.folds(3), cutter.holdout(0.9)])


def test_too_few_units_are_refused():
    zeros, two = np.zeros(10, int), np.arange(10) % 2
    with pytest.raises(ValueError, match="Too few groups to hold out 3"):
        Cutter(zeros, two, None, 0).folds(3)
    with pytest.raises(ValueError, match="3 distinct times are needed, but there are 2"):
        Cutter(zeros, None, two, 0).folds(2)
    with pytest.raises(ValueError, match="2 periods that no group spans are needed"):
        Cutter(zeros, two, np.arange(10), 0).holdout(0.2)


def test_a_splitter_may_not_break_groups_or_time():
    zeros = np.zeros(10, int)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="a group on both sides"):
        Cutter(zeros, np.arange(10) % 2, None, 0).by_splitter(KFold(2), zeros, zeros)
    with pytest.raises(ValueError, match="trains on the future"):
        Cutter(zeros, None, np.arange(10), 0).by_splitter(KFold(2), zeros, zeros)
