"""A known answer on data that ships with scikit-learn."""

from __future__ import annotations

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from gpu_nestcv import Result, nested_cv

INTRODUCTION = (
    "Breast cancer: 569 rows, 30 features. A scaled SVM, tuned over 4 values of C and 4 of gamma,\n"
    "with 5 inner folds inside each of 5 outer folds."
)
MORAL = (
    "The flat score comes from the same folds that chose C and gamma, so it flatters the model.\n"
    "The nested score is the one to report. Now try: gpu-nestcv run FILE --target COLUMN"
)


def run_demo(device: str) -> Result:
    X, y = load_breast_cancer(return_X_y=True)
    folds = KFold(5, shuffle=True, random_state=42)
    grid = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.01, 0.1, 1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=folds)
    return nested_cv(search, X, y, cv=folds, device=device)
