"""Trades a model of many markets, without torch.

Torch needs several microseconds for each window, which adds up over a portfolio's history. This
forward pass weighs each bar's inputs once for all the windows that share it, and steps hundreds of
windows side by side.
"""

import numpy as np
from numpy.typing import NDArray

from strategies.baselines.rules import Forecaster
from strategies.bundle import Weights
from strategies.compiled import compiled
from strategies.horizons import INPUT_NAMES, LOOKBACK_BARS, horizon_inputs
from strategies.lstm_ddpg.settings import GATES, HIDDEN_UNITS, LstmDdpgSettings
from strategies.policy import Floats, Prices

Floats32 = NDArray[np.float32]
_BLOCK_WINDOWS = 256  # Their states then stay in the processor's nearest cache.


class PooledPolicy(Forecaster):
    """The target is the members' mean action."""

    def __init__(self, settings: LstmDdpgSettings, bars_per_year: float, weights: Weights) -> None:
        self.lookback_bars = LOOKBACK_BARS + settings.window_bars - 1
        self._bars_per_year = bars_per_year
        pairs = zip(weights["lstm"], weights["actor"], strict=True)
        self._members = [_Member(settings, lstm, actor) for lstm, actor in pairs]

    def named_inputs(self, prices: Prices) -> dict[str, float]:
        last = horizon_inputs(prices, self._bars_per_year)[-1].tolist()
        return dict(zip(INPUT_NAMES, last, strict=True))

    def _targets(self, prices: Prices) -> Floats:
        inputs = horizon_inputs(prices, self._bars_per_year).astype(np.float32)
        actions = [member.actions(inputs) for member in self._members]
        mean: Floats = np.mean(actions, axis=0, dtype=np.float64)
        return mean[:, None]


class _Member:
    """Unpacks the weight vectors of `networks.Encoder` and `networks.Head`."""

    def __init__(self, settings: LstmDdpgSettings, lstm: Floats32, actor: Floats32) -> None:
        units, self._window_bars = settings.lstm_units, settings.window_bars
        rows = GATES * units
        by_input, by_state, biases = np.split(
            lstm, rows * len(INPUT_NAMES) + np.array([0, rows * units])
        )
        self._by_input = by_input.reshape(rows, len(INPUT_NAMES))
        self._by_state = by_state.reshape(rows, units).astype(np.float32)
        self._bias = biases.reshape(2, rows, 1).sum(axis=0)
        self._layers = []
        for outputs in (*HIDDEN_UNITS, 1):
            table, actor = np.split(actor, [(units + 1) * outputs])
            self._layers.append(table.reshape(units + 1, outputs))
            units = outputs
        if len(actor):
            raise ValueError("the actor has weights left over")

    def actions(self, inputs: Floats32) -> Floats32:
        drives = self._by_input @ inputs.T + self._bias
        values = _last_states(drives, self._by_state, self._window_bars).T
        for table in self._layers[:-1]:
            values = values @ table[:-1]
            values += table[-1]
            np.maximum(values, 0, out=values)
        actions: Floats32 = np.tanh(values @ self._layers[-1][:-1, 0] + self._layers[-1][-1, 0])
        return actions


@compiled
def _last_states(drives: Floats32, by_state: Floats32, window_bars: int) -> Floats32:
    """The LSTM's last state, by unit and window. `drives` is each gate's input, by gate and bar."""
    units, count = by_state.shape[1], drives.shape[1] - window_bars + 1
    states = np.empty((units, count), np.float32)
    for start in range(0, count, _BLOCK_WINDOWS):
        width = min(_BLOCK_WINDOWS, count - start)
        state, cell = np.zeros((units, width), np.float32), np.zeros((units, width), np.float32)
        gates = np.empty((GATES * units, width), np.float32)
        for bar in range(start, start + window_bars):
            np.dot(by_state, state, gates)
            for row in range(len(gates)):
                _activate(gates[row], drives[row, bar : bar + width], row // units == 2)
            for unit in range(units):
                enter, keep = gates[unit], gates[units + unit]
                news, show = gates[2 * units + unit], gates[3 * units + unit]
                _advance(enter, keep, news, show, cell[unit], state[unit])
        states[:, start : start + width] = state
    return states


@compiled
def _activate(gate: Floats32, drive: Floats32, is_tanh: bool) -> None:
    """A sigmoid is a tanh at half the scale, moved up by a half."""
    scale = np.float32(1.0 if is_tanh else 0.5)
    for window in range(len(gate)):
        gate[window] = scale * _tanh(scale * (gate[window] + drive[window])) + (_ONE - scale)


@compiled
def _advance(
    enter: Floats32, keep: Floats32, news: Floats32, show: Floats32, cell: Floats32, state: Floats32
) -> None:
    for window in range(len(cell)):
        cell[window] = keep[window] * cell[window] + enter[window] * news[window]
        state[window] = show[window] * _tanh(cell[window])


_ONE, _SATURATED = np.float32(1), np.float32(4.97)
_TOP, _BOTTOM = np.array([[135135, 17325, 378, 1], [135135, 62370, 3150, 28]], np.float32)


@compiled
def _tanh(value: np.float32) -> np.float32:
    """Lambert's continued fraction, within 0.0001. Unlike the library's tanh, it vectorises."""
    value = _SATURATED if value > _SATURATED else -_SATURATED if value < -_SATURATED else value
    square = value * value
    top = _TOP[0] + square * (_TOP[1] + square * (_TOP[2] + square * _TOP[3]))
    bottom = _BOTTOM[0] + square * (_BOTTOM[1] + square * (_BOTTOM[2] + square * _BOTTOM[3]))
    return np.float32(value * top / bottom)
