"""Cox regression picks the markers that predict time to relapse, from censored follow-up."""

import numpy as np

import dprox

rng = np.random.default_rng(0)
X = rng.normal(size=(1200, 100))
log_hazard = X[:, :4] @ [0.8, -0.6, 0.5, -0.4]
relapse = rng.exponential(500 * np.exp(-log_hazard))
last_visit = rng.uniform(100, 1500, len(X))
y = np.column_stack([np.ceil(np.minimum(relapse, last_visit)), relapse <= last_visit])
train, test = slice(900), slice(900, None)

model = dprox.GeneralizedLinearModelCV(loss="cox", alphas=30, one_standard_error=True)
model.fit(X[train], y[train])
markers = np.flatnonzero(model.coef_)
for marker in markers:
    print(f"marker {marker}: hazard ratio {np.exp(model.coef_[marker]):.2f} for each unit")

concordance = model.score(X[test], y[test])
print(f"concordance on new patients: {concordance:.3f}")

days, relapsed = y[test].T
high_risk = model.predict(X[test]) > 1  # the hazard, relative to that of the average patient
for name, group in ("high", high_risk), ("low", ~high_risk):
    print(f"{name} risk: {365 * relapsed[group].sum() / days[group].sum():.2f} relapses a year")
