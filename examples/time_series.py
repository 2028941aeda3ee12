"""Shuffled folds let a model fill in gaps between days it has seen. A forecast cannot."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit

from gpu_nestcv import nested_cv

random = np.random.default_rng(0)
dates = pd.date_range("2021-01-01", periods=900)
X = pd.DataFrame(
    {"day": np.arange(900), "weekday": dates.day_of_week, "temperature": random.normal(15, 5, 900)}
)
drift = random.normal(size=900).cumsum()
sales = 100 + drift + 15 * (X["weekday"] >= 5) + X["temperature"] + random.normal(size=900)

forest, grid = RandomForestRegressor(30), {"max_depth": [3, 6, None]}
error = "neg_mean_absolute_error"

days = KFold(5, shuffle=True)
shuffled = nested_cv(GridSearchCV(forest, grid, cv=days, scoring=error), X, sales, cv=days)

# `time` orders the inner loop too. The gap leaves a week between training and test days.
search = GridSearchCV(forest, grid, cv=3, scoring=error)
forecast = nested_cv(search, X, sales, cv=TimeSeriesSplit(5, gap=7), time=dates)

print(f"Mean error on shuffled days  {-shuffled.score:.1f}")
print(f"Mean error on later days     {-forecast.score:.1f}\n")
print(forecast)
