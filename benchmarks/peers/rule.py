"""What each peer is given: the bars, and tillerd's momentum rule and sizing in plain floats.

The targets are computed ahead with NumPy, so that a peer pays for its engine alone.
"""

import json
import sys
import time

import numpy as np
import pandas as pd

WINDOW_BARS = 20
FILE, ORDERS_FILE, _TERMS = sys.argv[1:]
CAPITAL, BAND, FEE_RATE, CLOCK = json.loads(_TERMS)
now_s = getattr(time, CLOCK)


def read_bars():
    return pd.read_csv(FILE, index_col="time", parse_dates=True)


def targets(bars):
    """One for each bar. The last has none, since no open follows at which to fill."""
    logs = np.log(bars["close"])
    deviation = np.sqrt(WINDOW_BARS) * logs.diff().rolling(WINDOW_BARS).std()
    return [*np.tanh(logs.diff(WINDOW_BARS) / deviation).fillna(0).tolist()[:-1], None]


def quantities(target, held, equity, price):
    """The signed orders towards a target. A reversal closes first."""
    if not target:
        return (-held,) if held and target == 0 else ()
    full_size = equity / price
    wanted = target * full_size
    if abs(wanted - held) < BAND * full_size:
        return ()
    return (-held, wanted) if held * wanted < 0 else (wanted - held,)


def hand_back(loop_s, fills):
    """`fills` has the bar's index and the signed quantity of each filled order."""
    np.save(ORDERS_FILE, np.array(fills, dtype=float))
    print(loop_s)
