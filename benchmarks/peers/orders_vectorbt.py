"""Given orders on vectorbt: `Portfolio.from_orders` and its equity, with a column for each book."""

import json
import sys
import time

import numpy as np
import vectorbt

FILE, TERMS = sys.argv[1:]
CAPITAL, FEE_RATE, ROUNDS, CLOCK = json.loads(TERMS)
now_s = getattr(time, CLOCK)

with np.load(FILE) as given:
    opens, closes, sizes = given["opens"], given["closes"], given["sizes"]
seconds = []
for _ in range(1 + ROUNDS):  # the first compiles
    started_s = now_s()
    # It would cut an order short for want of cash, so it is given more than any order needs.
    portfolio = vectorbt.Portfolio.from_orders(
        closes, sizes, price=opens, fees=FEE_RATE, init_cash=10 * CAPITAL, freq="1min"
    )
    equity = portfolio.value()
    seconds.append(now_s() - started_s)

orders, filled = portfolio.order_records, np.full(sizes.shape, np.nan)
filled[orders["idx"], orders["col"]] = np.where(orders["side"], -orders["size"], orders["size"])
np.savez(FILE, sizes=filled, equity=equity.to_numpy().reshape(sizes.shape) - 9 * CAPITAL)
print(min(seconds[1:]))
