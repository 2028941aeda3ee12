"""Compare four families on the same splits. It needs the xgboost and lightgbm packages.

The headline score makes the choice of family inside the inner loop, as quoting the best of four
nested scores would be optimistic again.
"""

from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from gpu_nestcv import nested_cv

X, y = make_classification(500, 8, n_informative=5, n_clusters_per_class=4, random_state=0)

rounds = {"n_estimators": [10, 25, 50]}  # one fit of the longest run serves all three
models = {
    "logistic": (make_pipeline(StandardScaler(), LogisticRegression()), {}),
    "forest": (RandomForestClassifier(), {"max_depth": [4, 8, None]}),
    "xgboost": (XGBClassifier(max_depth=4), rounds),
    "lightgbm": (LGBMClassifier(verbose=-1), rounds),
}
searches = {
    name: GridSearchCV(model, grid, scoring="roc_auc", cv=3)
    for name, (model, grid) in models.items()
}
result = nested_cv(searches, X, y)

print(result)
