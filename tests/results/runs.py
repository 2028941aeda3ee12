"""Small runs that several test files read. Each is made once."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import loguniform
from sklearn.datasets import make_classification, make_regression
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from gpu_nestcv import nested_cv

FOLDS = StratifiedKFold(5, shuffle=True, random_state=7)
LABELS = ["_良性 $a$", "<script>恶性</script> $^$"]
COLUMNS = ["_under", "价格 $x^$", '<img src="x">', "d", "e", "f"]


def run(search, X, y, **options):
    return nested_cv(search, X, y, **{"n_jobs": 1, "device": "cpu"} | options)


def two_classes(n_rows=150):
    return make_classification(
        n_rows, 6, n_informative=3, n_redundant=0, class_sep=1.2, random_state=3
    )


def ridge_search(**options):
    return GridSearchCV(RidgeClassifier(), {"alpha": [1.0, 300.0]}, **{"cv": 3} | options)


@cache
def families():
    """Awkward text in every place that takes any."""
    X, y = two_classes()
    grid = {"selectkbest__k": [3, 5], "ridgeclassifier__alpha": [1.0, 10.0, 100.0]}
    shared = {"cv": 3, "scoring": "roc_auc", "return_train_score": True}
    searches = {
        "_线性 $^$ <b>": GridSearchCV(
            make_pipeline(SelectKBest(), RidgeClassifier()), grid, **shared
        ),
        "bayes": GridSearchCV(GaussianNB(), {}, **shared),
        "tree": GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, None]}, **shared),
    }
    X = pd.DataFrame(X, columns=COLUMNS, index=[f"id{row}" for row in range(len(y))])
    return run(searches, X, np.array(LABELS)[y], cv=FOLDS, scoring=["roc_auc", "accuracy"])


@cache
def regression():
    X, y = make_regression(120, 5, noise=20, random_state=0)
    search = RandomizedSearchCV(Ridge(), {"alpha": loguniform(0.01, 100)}, n_iter=15, cv=3)
    return run(search, X, y, cv=KFold(4))


@cache
def many_classes():
    generator = np.random.default_rng(0)
    y = np.arange(26 * 12) % 26
    X = 2 * generator.normal(size=(26, 6))[y] + generator.normal(size=(len(y), 6))
    return run(GaussianNB(), X, np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))[y], cv=3)
