"""Price policies that ran for different times: as frequency times severity, and in one model."""

import numpy as np

import dprox

rng = np.random.default_rng(0)
n = 20_000
young, urban = rng.random((2, n)) < [[0.2], [0.4]]
power = rng.normal(size=n)
X = np.column_stack([young, urban, power, rng.normal(size=(n, 12))])  # twelve say nothing
years = rng.uniform(0.1, 1, n)
rate, size = 0.3 * np.exp(0.7 * young + 0.3 * urban), 1000 * np.exp(0.25 * power)
claims = rng.poisson(rate * years)
cost = rng.gamma(2 * claims, size / 2)


def search(loss):
    return dprox.GeneralizedLinearModelCV(loss=loss, standardize=True, alphas=20, cv=3)


# Counts grow in proportion to the exposure, so its logarithm is an offset.
frequency = search("poisson").fit(X, claims, offset=np.log(years))
# A mean of several claims varies less, so their number is its weight.
claimed = claims > 0
severity = search("gamma")
severity.fit(X[claimed], cost[claimed] / claims[claimed], sample_weight=claims[claimed])
# The Tweedie loss takes the cost of a year, with its many zeros, weighted by the exposure.
premium = search(dprox.losses.Tweedie(1.4)).fit(X, cost / years, sample_weight=years)

print(f"young drivers claim {np.exp(frequency.coef_[0]):.2f} times as often")
prices = {"two models": frequency.predict(X) * severity.predict(X), "Tweedie": premium.predict(X)}
errors = {name: np.abs(price / (rate * size) - 1).mean() for name, price in prices.items()}
for name, price in prices.items():
    balance = price @ years / cost.sum()
    print(f"{name}: {errors[name]:.1%} from the true price, {balance:.1%} of the cost collected")
