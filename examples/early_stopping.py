"""Average N boosters that each stop on their own fold, and let the inner loop choose N."""

from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV

from gpu_nestcv import EarlyStopping, FoldEnsemble, nested_cv

X, y = load_diabetes(return_X_y=True)

# LGBMRegressor and XGBRegressor work in the same way. The 1000 rounds are only an upper limit.
booster = HistGradientBoostingRegressor(max_iter=1000, learning_rate=0.3, max_depth=2)
ensemble = FoldEnsemble(EarlyStopping(booster, patience=5))
result = nested_cv(GridSearchCV(ensemble, {"n_splits": [2, 4]}, cv=3), X, y, cv=3)
model = result.fit_model(X, y)

print(result, end="\n\n")
print("Rounds of the final members:", [member.n_rounds_ for member in model.estimators_])
