import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from gpu_nestcv import EarlyStopping, FoldEnsemble, nested_cv
from tests.estimators.boosters import LIBRARIES, MOST_ROUNDS, make_booster, noisy_classes


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier(), Ridge()], ids=repr)
def test_scikit_learns_estimator_checks(estimator):
    check_estimator(FoldEnsemble(estimator, 2))


@pytest.mark.parametrize(
    ("estimator", "method"),
    [(Ridge(), "predict"), (LogisticRegression(), "predict_proba"), (SVC(), "decision_function")],
)
def test_it_is_the_average_of_the_fold_models(estimator, method):
    X, y = noisy_classes(3, 90)
    y = X[:, 0] ** 2 if method == "predict" else y
    pipeline = make_pipeline(StandardScaler(), estimator)
    models = cross_validate(pipeline, X, y, cv=KFold(3), return_estimator=True)["estimator"]
    expected = np.mean([getattr(model, method)(X) for model in models], axis=0)
    assert_allclose(getattr(FoldEnsemble(pipeline, cv=KFold(3)).fit(X, y), method)(X), expected)


def test_classifiers_with_nothing_to_average_vote():
    class FirstLabel(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.label_ = y[0]
            return self

        def predict(self, X):
            return np.full(len(X), self.label_)

    model = FoldEnsemble(FirstLabel(), cv=KFold(3)).fit(np.eye(6), list("bbaaab"))
    assert model.predict(np.eye(6)).tolist() == ["b"] * 6


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_member_stops_on_its_own_preprocessed_fold(library):
    X, y = noisy_classes()
    X = X * 50 + 1000
    switch = {"early_stopping": True} if library == "sklearn" else {"early_stopping_rounds": 10}
    for booster in (EarlyStopping(make_booster(library)), make_booster(library, **switch)):
        model = FoldEnsemble(make_pipeline(StandardScaler(), booster), cv=KFold(2)).fit(X, y)
        for member, (train, held) in zip(model.estimators_, KFold(2).split(X), strict=True):
            scaled = StandardScaler().fit(X[train]).transform(X)
            alone = EarlyStopping(make_booster(library), cv=[(train, held)]).fit(scaled, y)
            assert member[-1].n_rounds_ == alone.n_rounds_ < MOST_ROUNDS
            assert_allclose(member.predict_proba(X), alone.predict_proba(scaled))


def test_xgboost_gets_text_labels():
    X, y = noisy_classes(3)
    assert FoldEnsemble(make_booster("xgboost", n_estimators=10), 2).fit(X, y).score(X, y) > 0.75


def test_a_sampler_sees_the_training_folds_alone():
    imblearn = pytest.importorskip("imblearn")
    X, y = noisy_classes()
    y[:250] = "well"
    smote, booster = imblearn.over_sampling.SMOTE(random_state=0), make_booster("sklearn")
    pipeline = imblearn.pipeline.make_pipeline(smote, EarlyStopping(booster))
    train, held = np.arange(0, 400, 2), np.arange(1, 400, 2)
    model = FoldEnsemble(pipeline, cv=[(train, held)]).fit(X, y)
    stop = {"X_val": X[held], "y_val": y[held]}
    booster.set_params(early_stopping=True).fit(*smote.fit_resample(X[train], y[train]), **stop)
    assert_allclose(model.predict_proba(X), booster.predict_proba(X))


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC()], ids=repr)
def test_with_time_classes_may_arrive_late(estimator):
    y = np.array(list("a" * 20 + "ac" * 10 + "abc" * 20))
    X = (y[:, None] == np.array(list("abc"))) * 3.0
    model = FoldEnsemble(estimator, 4).fit(X, y, time=np.arange(100))
    assert [len(seen) for seen in model.estimator_classes_] == [2, 3, 3]
    assert_array_equal(model.predict(X), y)


def test_the_number_of_folds_is_tuned_like_any_parameter():
    X, y = noisy_classes(rows=150)
    model = FoldEnsemble(KNeighborsClassifier(), random_state=0)
    search = GridSearchCV(model, {"n_splits": [2, 5]}, cv=3)
    result = nested_cv(search, X, y, cv=3)
    plain = cross_validate(search, X, y, cv=3, return_estimator=True)
    assert_allclose(result.scores, plain["test_score"])
    assert result.best_params == [fitted.best_params_ for fitted in plain["estimator"]]


def test_weights_that_the_model_cannot_take_are_refused():
    X, y = noisy_classes(rows=60)
    model = FoldEnsemble(make_pipeline(StandardScaler(), KNeighborsClassifier()))
    with pytest.raises(TypeError, match="KNeighborsClassifier cannot take sample_weight"):
        clone(model).fit(X, y, np.ones(60))
    with pytest.raises(TypeError, match="sample_weight was given"):
        nested_cv(model, X, y, sample_weight=np.ones(60))


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(ValueError, match="precomputed"):
        FoldEnsemble(SVC(kernel="precomputed")).fit(np.eye(20), np.arange(20) % 2)


def test_the_default_metric_has_its_usual_name():
    X, y = noisy_classes(rows=60)
    assert nested_cv(FoldEnsemble(RidgeClassifier(), 2), X, y, cv=2).metric == "accuracy"
    assert nested_cv(FoldEnsemble(Ridge(), 2), X, X[:, 0], cv=2).metric == "r2"
