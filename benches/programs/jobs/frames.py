"""pandas: orders are joined, grouped, pivoted, and passed through CSV."""

import io
import zlib

import numpy as np
import pandas as pd

ORDERS, CUSTOMERS = 400_000, 20_000
rng = np.random.default_rng(1)
customers = pd.DataFrame(
    {
        "customer": np.arange(CUSTOMERS),
        "city": [f"city {number}" for number in rng.integers(0, 300, CUSTOMERS)],
    }
)

for _ in range(3):
    orders = pd.DataFrame(
        {
            "customer": rng.integers(0, CUSTOMERS, ORDERS),
            "month": rng.integers(1, 13, ORDERS),
            "cents": rng.integers(100, 90_000, ORDERS),
        }
    )
    joined = orders.merge(customers, on="customer").sort_values(["city", "cents"], kind="stable")
    joined["city"] = joined["city"].str.upper()
    joined["running"] = joined.groupby("customer")["cents"].cumsum()
    large = pd.read_csv(io.StringIO(joined[joined["cents"] > 70_000].to_csv(index=False)))
    report = large.pivot_table(index="city", columns="month", values="running", aggfunc="sum")
    print(zlib.crc32(report.to_csv().encode()))
