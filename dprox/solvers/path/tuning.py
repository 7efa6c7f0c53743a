"""The numbers that steer the working-set loop. None changes an answer.

Each names the workload of `benchmarks/workloads.py` and the task that it was set on.
"""

# Which columns a set takes, by their KKT scores (wide, path).
NEAR = 0.85  # likely to enter once the set has grown
WORTH_KEEPING = 0.7  # likely enough, for a column that is already held
NEARLY_ALL = 0.75  # the share of columns from which taking all spares the check (tall-eps, path)
ROOM_FOR_GUESS = 3, 48  # times a pilot's support, and so many more, if a miss is cheap (tall, one)
CROWDED = 1.25  # times the support: with less room than this, a set outgrows its memory

# How far a set may grow in a round, as a multiple of the support, and how many more columns it
# takes for each one that is missing.
IN_MEMORY = 1, 1  # wide, path: a growth of 3 takes a quarter longer
FROM_DISK = 6, 3  # tall-store, path
GROWTH_FOR_DESCENT = 3  # spare columns cost that solver little (polygenic, path)
FIRST_PACKED_SET = 4096  # genotypes, one alpha: 2 passes, where 256 columns take 4

# While many columns are missing, a few goals are solved roughly for the rest (wide, path).
SPACED_GOALS = 4
ROUGH_TOL = 0.02  # of the gap that the last check found
SETTLED = 0.2  # of the support: once fewer columns are missing, all goals are solved
FEW_MISSING = 8  # columns, which count as settled beside any support

# The share of the tolerance to which a working set is solved. It falls whenever a check finds no
# column missing and yet too large a gap, and a goal has stalled once it is below the least.
FIRST_SHARE, TIGHTENING, LEAST_SHARE = 0.5, 0.1, 1e-4

# How far alpha falls in a stage of a path that may end early. Each stage takes passes of its own.
FIRST_STAGE = 4.0  # at least: no path ends within a halving, and the first alphas cost little
SHORT_STAGE = 1.3  # where solving outweighs a pass (mice, cells and reuters, default CV)
STAGE_FOR_SKETCH = 2.0  # a goal takes several passes, and a new sketch two (categorical.py, cv)
LAST_STAGES = 1.2  # in place of those two, once the error is nearly level (the same)
STAGE_IN_MEMORY = 2.8  # tall data (flights, default CV)
STAGE_FROM_DISK = 8.0

# A pilot's sample predicts a check before a pass is spent on one (tall, CV).
FORECASTS = 3
FORECAST_TOL = 1e-4
FORECAST_SETTLED = 0.25  # of the set: once fewer columns are missing, a check is next
NOISY_SET = 4  # times the support: a larger set is mostly the sample's noise
NEARLY_ORTHOGONAL = 0.01  # a density at which one alpha needs no forecast (sparse-logistic, one)
WORTH_A_PILOT = 1024  # rows in a sample that is only to give Newton steps a start (few, one)
AMPLE_ROWS = 100  # for each coefficient, in a sample that serves all columns (tall.py)

# The sample from which wide data's shared directions are found (wide-store, path).
SHARED_DIRECTIONS = 11
DEFLATION_ROWS = 128
DEFLATION_COLUMNS = 4096  # enough to average out what the columns do not share

# Data is taken whole if it has no more columns than so many first sets. For Newton steps in memory,
# keeping half of the columns costs as much as ten passes save (family.py, tall).
FEW_SETS, FEW_SETS_FOR_NEWTON = 1.5, 2.0

# Which solver takes a set.
FEW_GOALS = 4  # too few to pay for the exact Gram matrix of a large set (tall-eps, one alpha)
NEWTON_ABOVE = 768  # columns, for so few goals on tall data in memory (the same)
TALL = 32  # rows for each column, from which a sample of them estimates a Hessian well
NARROWED_FROM = 128  # kept columns, among which Newton steps seek a smaller set (tall-logistic, CV)
# The folds of wide data share a Gram matrix (riboflavin, CV). From so many rows they share columns
# for descent (mice, default CV).
SHARED_ROWS = 512
SHARED_ENTRIES = 1e6  # in all folds' matrices, beyond which descent is quicker (corners.py, wide)
# Coordinate descent on the columns takes over once the matrix is so many times their size.
VECTORS_IN_AN_EPOCH = 12  # which count as columns, since an epoch goes over them too
GRAM_OVER_COLUMNS = 1.0  # sparse, path
HESSIAN_OVER_COLUMNS = 0.03  # wide-logistic, one alpha
# Sparse data of up to so many bytes it takes whole (sparse and sparse-logistic at 1% and 10%).
SMALL_BESIDE_GRAM = 16e6
SMALL_BESIDE_HESSIAN = 64e6
SMALL_WITHOUT_SAMPLE = 128e6  # dense columns with too few rows for one (corners.py, store)
SPARING_L1_RATIO = 0.5  # where the two break even on 10,000 x 400
ENTRIES_PER_COLUMN = 25  # unless its columns are rarer than this (news and reuters, default CV)
# For losses that need Newton steps it takes any columns of up to so many bytes (churn and cells).
SMALL_BESIDE_PASS = 8e6

# The density up to which a bound on a whole path rules out most columns (sparse-store, path).
BOUND_DENSITY = 0.01

# What interpolation between checked alphas may add to a KKT score. A column that is left in doubt
# costs another pass: little for wide data (wide, CV), more for tall (tall, CV), too much from disk.
WIDE_INTERPOLATION = 0.35
TALL_INTERPOLATION = 0.12
