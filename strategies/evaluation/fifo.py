"""Realised profit, first in, first out."""

import numpy as np

from strategies.policy import Floats


def realised_profits(quantity: Floats, price: Floats) -> Floats:
    """Return what each fill of one contract realises, in price times quantity, starting from flat.

    Whether the position is long or short, the nth unit bought pairs with the nth unit sold, and
    the later of the two fills realises their difference. So no loop over open lots is needed.
    """
    buys, sells = np.flatnonzero(quantity > 0), np.flatnonzero(quantity < 0)
    if not len(buys) or not len(sells):
        return np.zeros(len(quantity))
    # The extra digits keep the rounding of a million fills out of the profits.
    bought, sold = (np.abs(quantity[side]).cumsum(dtype=np.longdouble) for side in (buys, sells))
    ends = np.sort(np.concatenate([bought, sold]), kind="stable")
    ends = ends[ends <= min(bought[-1], sold[-1])]
    buy, sell = buys[bought.searchsorted(ends)], sells[sold.searchsorted(ends)]
    profits = np.diff(ends, prepend=0).astype(np.float64) * (price[sell] - price[buy])
    return np.bincount(np.maximum(buy, sell), profits, len(quantity)).astype(np.float64)
