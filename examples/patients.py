"""With several rows for each patient, a model can score well by recognising the patient."""

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpu_nestcv import nested_cv

random = np.random.default_rng(0)
patient = np.repeat(np.arange(60), 6)
y = np.where(patient % 2, "ill", "well")
X = random.normal(size=(60, 10))[patient] + 0.3 * random.normal(size=(360, 10))
X[:, 0] += y == "ill"  # the only real sign of the illness

pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
grid = {"kneighborsclassifier__n_neighbors": [1, 5, 25, 75]}

rows = StratifiedKFold(5, shuffle=True)
by_row = nested_cv(GridSearchCV(pipeline, grid, cv=rows), X, y, cv=rows)

# Said once, `groups` keeps each patient on one side of every split in both loops.
by_patient = nested_cv(GridSearchCV(pipeline, grid), X, y, groups=patient)

print(f"On new visits of known patients  {by_row.score:.2f}")
print(f"On new patients                  {by_patient.score:.2f}\n")
print(by_patient)
