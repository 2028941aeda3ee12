"""Small boosters of each library, and data on which they soon overfit."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

LIBRARIES = ["sklearn", "lightgbm", "xgboost"]
MOST_ROUNDS = 300


def make_booster(library, *, regress=False, **options):
    options = {"learning_rate": 0.3, "max_depth": 3} | options
    if library == "sklearn":
        kind = HistGradientBoostingRegressor if regress else HistGradientBoostingClassifier
        return kind(**{"max_iter": MOST_ROUNDS} | options)
    module = pytest.importorskip(library)
    name = ("LGBM" if library == "lightgbm" else "XGB") + ("Regressor" if regress else "Classifier")
    quiet = {"verbose": -1} if library == "lightgbm" else {}
    return getattr(module, name)(**{"n_estimators": MOST_ROUNDS, "n_jobs": 1} | quiet | options)


def noisy_classes(n_classes=2, rows=400):
    X, y = make_classification(
        rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.1, class_sep=1.5, random_state=0
    )
    return X, np.array(["well", "ill", "unsure"])[y]
