from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies.evaluation.fifo import realised_profits


def unit_by_unit(fills):
    held, profits = deque(), []
    for quantity, price in fills:
        side, profit = np.sign(quantity), 0
        for _ in range(abs(quantity)):
            if held and held[0][0] != side:
                profit += side * (held.popleft()[1] - price)
            else:
                held.append((side, price))
        profits.append(profit)
    return profits


def test_the_oldest_lot_goes_first_and_a_reversal_opens_a_new_one():
    profits = realised_profits(np.array([2.0, 2, -3, -3, 2]), np.array([10.0, 20, 30, 15, 5]))

    assert profits.tolist() == [0, 0, 50, -5, 20]


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 99)), max_size=30))
def test_it_agrees_with_a_queue_of_single_units(fills):
    quantity, price = np.array(fills, float).reshape(-1, 2).T

    profits = realised_profits(quantity / 10, price)

    assert profits * 10 == pytest.approx(unit_by_unit(fills), abs=1e-9)
