import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpu_nestcv import EarlyStopping, nested_cv
from tests.estimators.boosters import LIBRARIES, MOST_ROUNDS, make_booster, noisy_classes

libraries = pytest.mark.parametrize("library", LIBRARIES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("regress", [False, True])
@libraries
def test_scikit_learns_estimator_checks(library, regress):
    rounds = {"max_iter" if library == "sklearn" else "n_estimators": 10}
    check_estimator(EarlyStopping(make_booster(library, regress=regress, **rounds)))


@libraries
@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_stops_and_answers_in_text_labels(library, n_classes):
    X, y = noisy_classes(n_classes, 600)
    model = EarlyStopping(make_booster(library), random_state=0).fit(X[:400], y[:400])
    assert 2 < model.n_rounds_ < MOST_ROUNDS / 3
    assert model.score(X[400:], y[400:]) > 0.75
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_it_predicts_with_the_round_that_is_best_on_the_weighted_stopping_rows(library):
    X, labels = noisy_classes()
    y, weights = (labels == "ill") + X[:, 0], 1 + 9.0 * (X[:, 1] > 0)
    train, stop = np.arange(300), np.arange(300, 400)
    booster = make_booster(library, regress=True, n_estimators=60, learning_rate=0.7)
    model = EarlyStopping(booster, patience=60, cv=[(train, stop)]).fit(X, y, weights)
    plain = clone(booster).fit(X[train], y[train], sample_weight=weights[train])
    options = [
        {"num_iteration": n} if library == "lightgbm" else {"iteration_range": (0, n)}
        for n in range(1, 61)
    ]
    stages = np.array([plain.predict(X[stop], **option) for option in options])
    best = ((stages - y[stop]) ** 2 @ weights[stop]).argmin()
    assert model.n_rounds_ == best + 1 < 60
    assert_allclose(model.predict(X[stop]), stages[best])


@libraries
def test_the_stopping_rows_are_preprocessed_too(library):
    """With `eval_set` in a pipeline they skip the scaler, and the booster stops almost at once."""
    X, y = noisy_classes()
    X = X * 50 + 1000
    model = EarlyStopping(make_booster(library, learning_rate=0.05), random_state=0)
    scaled = make_pipeline(StandardScaler(), clone(model)).fit(X, y)[-1]
    by_hand = model.fit(StandardScaler().fit_transform(X), y)
    assert scaled.n_rounds_ == by_hand.n_rounds_ > 30


def test_the_nest_scores_what_scikit_learn_would():
    """No round is picked on a scored fold: plain cross-validation has no way to do that."""
    X, y = noisy_classes(rows=200)
    model = make_pipeline(StandardScaler(), EarlyStopping(make_booster("xgboost"), random_state=0))
    search = GridSearchCV(model, {"earlystopping__booster__max_depth": [1, 3]}, cv=2)
    result = nested_cv(search, X, y, cv=3)
    assert_allclose(result.scores, cross_val_score(search, X, y, cv=3))
    assert set(result.fit_model(X, y).predict(X)) == {"ill", "well"}


class Watched(HistGradientBoostingRegressor):
    def fit(self, X, y, sample_weight=None, **stop):
        self.trained_, self.stopped_ = (np.asarray(part)[:, 0] for part in (X, stop["X_val"]))
        return super().fit(X, y, sample_weight, **stop)


def test_groups_and_time_decide_the_cut():
    key = np.random.default_rng(0).permutation(100) // 5
    X, y = pd.DataFrame({"key": key}, index=np.arange(100)[::-1]), key * 1.0
    model = EarlyStopping(Watched(max_iter=2), validation_fraction=0.2, random_state=0)
    booster = model.fit(X, y, groups=key.astype(str)).booster_
    assert len(booster.stopped_) == 20 and not set(booster.trained_) & set(booster.stopped_)
    days = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(key, "D")
    assert set(model.fit(X, y, time=days).booster_.stopped_) == {16, 17, 18, 19}
    booster = model.set_params(cv=TimeSeriesSplit(4)).fit(X, y).booster_
    assert_array_equal(booster.stopped_, key[80:])


@libraries
def test_a_class_that_only_the_latest_rows_have_gets_no_probability(library):
    X, y = noisy_classes()
    y[-3:] = "new"
    model = EarlyStopping(make_booster(library)).fit(X, y, time=np.arange(len(y)))
    assert model.classes_.tolist() == ["ill", "new", "well"]
    assert_array_equal(model.predict_proba(X).any(axis=0), [True, False, True])


@pytest.mark.parametrize("library", ["sklearn", "lightgbm"])
def test_class_weights_name_the_users_labels(library):
    X, y = noisy_classes()
    by_class = EarlyStopping(make_booster(library, class_weight={"ill": 5}), random_state=0)
    by_row = EarlyStopping(make_booster(library), random_state=0)
    by_row.fit(X, y, np.where(y == "ill", 5.0, 1.0))
    assert_allclose(by_class.fit(X, y).predict_proba(X), by_row.predict_proba(X))


@libraries
def test_the_boosters_own_patience_counts_unless_one_is_given(library):
    X, y = noisy_classes()
    name = "n_iter_no_change" if library == "sklearn" else "early_stopping_rounds"

    def rounds(own, given):
        booster = make_booster(library, **{name: own})
        model = EarlyStopping(booster, patience=given, random_state=2)
        return model.fit(X, y).n_rounds_

    assert rounds(1, None) == rounds(40, 1) < rounds(40, None) == rounds(1, 40)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (EarlyStopping(Ridge()), "not Ridge"),
        (EarlyStopping(Watched(), patience=0), "patience"),
        (EarlyStopping(Watched(), validation_fraction=1), "validation_fraction"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(np.eye(20), np.arange(20.0))
