"""From windows to actions, for exploring and for trading alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from strategies.lstm_ddpg.networks import Encoder, Head

# An actor that reads its previous action is tabulated at this many values of it, from -1 to 1.
# The networks can then run on a batch, and the step from bar to bar is one interpolation.
_KNOTS = 9
LEVELS_PER_SIDE = {"continuous": 0, "three-level": 1, "five-level": 2}


@torch.no_grad()
def action_table(encoder: Encoder, actor: Head, windows: Tensor, previous_action: bool) -> Tensor:
    """One row for each window: the action, or the action at each knot."""
    states = encoder(windows)
    if previous_action:
        knots = torch.linspace(-1, 1, _KNOTS, device=states.device).repeat(len(states))
        states = torch.column_stack((states.repeat_interleave(_KNOTS, dim=0), knots))
    outputs = actor(states).view(len(windows), -1)
    return outputs.tanh().where(outputs.isfinite(), math.nan)


def look_up(row: Sequence[float], previous_action: float) -> float:
    """The action in a row of `action_table`."""
    if len(row) == 1:
        return row[0]
    if math.isnan(previous_action):
        return math.nan
    place = (min(max(previous_action, -1.0), 1.0) + 1) * (_KNOTS - 1) / 2
    below = min(int(place), _KNOTS - 2)
    return row[below] + (place - below) * (row[below + 1] - row[below])


def nearest_level(action: float, levels_per_side: int) -> float:
    if not levels_per_side or math.isnan(action):
        return action
    return round(action * levels_per_side) / levels_per_side
