"""The labels are coin flips, yet tuning finds a score above chance. Nesting does not."""

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from gpu_nestcv import nested_cv

X = np.random.default_rng(0).normal(size=(80, 500))
y = np.arange(80) % 2

grid = {
    "selectkbest__k": [1, 2, 5, 10, 20, 50],
    "svc__C": [0.1, 1, 10, 100],
    "svc__gamma": [0.001, 0.01, 0.1, 1],
}
search = GridSearchCV(make_pipeline(SelectKBest(), SVC()), grid)
result = nested_cv(search, X, y, cv=RepeatedStratifiedKFold(n_splits=5, n_repeats=2))

# Worse than quoting the best score of a search: choosing the features on all rows first.
leaky = nested_cv(SVC(), SelectKBest(k=20).fit_transform(X, y), y)

print(f"Features chosen before the split  {leaky.score:.2f}")
print(f"Best score of the search          {result.flat_score:.2f}")
print(f"Nested score                      {result.score:.2f}")
print(f"Always guessing one class         {result.baseline:.2f}")
