"""Choose among thousands of genes inside the nest, and see which are chosen every time."""

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from gpu_nestcv import nested_cv

y = np.arange(120) % 2
X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3000))).add_prefix("gene")
markers = ["gene7", "gene42", "gene1000", "gene2024", "gene2999"]
X[markers] += 1.2 * y[:, None]

# The genes are scored once for each split, whatever the number of values of k.
pipeline = make_pipeline(StandardScaler(), SelectKBest(), SVC(kernel="linear"))
grid = {"selectkbest__k": [2, 5, 20, 100], "svc__C": [0.001, 0.1, 10]}
result = nested_cv(GridSearchCV(pipeline, grid, scoring="roc_auc"), X, y)

print(result, end="\n\n")
print(result.feature_frequency.head(8))
