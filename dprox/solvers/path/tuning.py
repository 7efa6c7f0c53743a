"""The numbers that steer the working-set loop. None changes an answer.

Each names the workload of `benchmarks/workloads.py` that it matters most for.
"""

# Which columns a set takes, by their KKT scores (wide, path).
NEAR = 0.85  # likely to enter once the set has grown
WORTH_KEEPING = 0.7  # likely enough, for a column that is already held
AT_RISK = 0.9  # gathered during a check, in case the check finds it missing (tall-store, CV)
NEARLY_ALL = 0.75  # the share of columns from which taking all spares the check (tall-eps)

# How fast a set may grow in a round, as a multiple of the support.
GROWTH_IN_MEMORY = 1  # wide, path
GROWTH_FROM_DISK = 6  # tall-store, path
GROWTH_FOR_DESCENT = 3  # spare columns cost that solver little (polygenic, path)

# While many columns are missing, a few goals are solved roughly for the rest (wide, path).
SCOUTS = 4
SCOUTING_TOL = 0.02  # of the gap that the last check found

# The pilot's sample predicts a check before a pass is spent on one (tall, one alpha).
FORECASTS = 3
FORECAST_TOL = 1e-4

# Which solver takes a set.
FEW_GOALS = 4  # too few to pay for the exact Gram matrix of a large set (tall-eps, one alpha)
NEWTON_ABOVE = 768  # columns, for so few goals on tall data in memory (the same)
NARROWED_FROM = 128  # kept columns, among which Newton steps seek a smaller set (tall-logistic)
import os

MATRIX_OVER_COLUMNS = float(os.environ.get("MOC", 1.0))
HESSIAN_OVER_COLUMNS = float(os.environ.get("HOC", 0.1))
SMALL_SPARSE_BYTES = float(os.environ.get("SSB", 64e6))
OFF = os.environ.get("OFF", "").split(",")

# What interpolation between checked alphas may add to a KKT score. A column that is left in doubt
# costs another pass: little for wide data (wide, CV), more for tall (tall, CV), too much from disk.
WIDE_INTERPOLATION = 0.35
TALL_INTERPOLATION = 0.12
