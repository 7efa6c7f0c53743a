"""From a frame with text, dates and gaps to the customers who are most likely to leave.

    python examples/churn_from_a_frame.py [FILE.csv]

A file needs a column `churn` of two classes. Without one, the customers are generated.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import dprox


def generated_customers(rows=3000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "plan": rng.choice(["monthly", "yearly", "family"], rows),
            "town": [f"town {rank}" for rank in rng.zipf(1.5, rows)],
            "abroad": rng.random(rows) < 0.15,
            "joined": pd.to_datetime(rng.integers(18_000, 20_000, rows), unit="D"),
            "minutes": rng.gamma(9, 20, rows),
            "complaints": rng.poisson(1.5, rows),
        }
    )
    risk = table.complaints + 1.5 * (table.plan == "monthly") + 1.5 * table.abroad - 4
    table["churn"] = np.where(rng.logistic(size=rows) < risk, "yes", "no")
    table.loc[rng.random(rows) < 0.05, "minutes"] = np.nan
    return table


files = sys.argv[1:] if __name__ == "__main__" else []
customers = pd.read_csv(files[0]) if files else generated_customers()
past, current = train_test_split(customers, random_state=0)

data = dprox.open_dataset(past, target="churn", min_count=20, missing="mean")
model = dprox.SparseLogisticRegressionCV(alphas=20, scoring="roc_auc", standardize=True).fit(data)
effects = pd.DataFrame(model.coefficients())
print(effects.head(8))

risk = model.predict_proba(current)[:, 1]
auc = roc_auc_score(current["churn"], risk)
print(f"AUC on {len(current)} other customers: {auc:.3f}. Call these first:")
print(current.assign(risk=risk).nlargest(5, "risk"))
