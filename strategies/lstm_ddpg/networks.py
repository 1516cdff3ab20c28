"""The LSTM and the dense heads. Each keeps its weights in one vector, so a step is one call."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from strategies.lstm_ddpg.settings import GATES, HIDDEN_UNITS

_OUTPUT_BOUND = 3e-3  # Outputs start near zero, as in the first DDPG paper.


class Encoder:
    """Sums up each window in the last state of an LSTM, with the weights of `torch.nn.LSTM`."""

    def __init__(
        self, features: int, units: int, device: str = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self._units, rows = units, GATES * units
        shapes = [(rows, features), (rows, units), (rows,), (rows,)]
        self.weights = torch.zeros(sum(map(math.prod, shapes)), device=device, dtype=dtype)
        self._parameters = [part.detach().requires_grad_() for part in _views(self.weights, shapes)]

    def __call__(self, windows: Tensor) -> Tensor:
        start = self.weights.new_zeros((1, len(windows), self._units))
        _, state, _ = torch.lstm(
            windows,
            (start, start),
            self._parameters,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
        return state.squeeze(0).float()

    def initial_weights(self, random: np.random.Generator) -> Tensor:
        bound = self._units**-0.5
        values = random.uniform(-bound, bound, len(self.weights))
        return torch.tensor(values, dtype=torch.float32, device=self.weights.device)

    def gradient(self, states: Tensor, slopes: Tensor) -> Tensor:
        """The gradient by the weights, given the slopes by the states that a call returned."""
        parts = torch.autograd.grad(states, self._parameters, slopes)
        return torch.cat([part.flatten() for part in parts]).float()


class _Layer(NamedTuple):
    matrix: Tensor
    bias: Tensor
    transposed: Tensor


class Head:
    """Two ReLU layers and one output.

    The backward pass is written out, since at this size autograd's book-keeping outweighs the sums.
    """

    def __init__(self, inputs: int, device: str = "cpu") -> None:
        shapes = [(rows + 1, columns) for rows, columns in pairwise((inputs, *HIDDEN_UNITS, 1))]
        self.weights = torch.zeros(sum(map(math.prod, shapes)), device=device)
        self.gradient = torch.zeros_like(self.weights)
        self._layers = _layers(self.weights, shapes)
        self._layer_gradients = _layers(self.gradient, shapes)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.trace(inputs)[-1]

    def initialise(self, random: np.random.Generator) -> None:
        for matrix, bias, _ in self._layers:
            bound = len(matrix) ** -0.5 if len(bias) > 1 else _OUTPUT_BOUND
            for part in (matrix, bias):
                part.copy_(torch.from_numpy(random.uniform(-bound, bound, part.shape)))

    def trace(self, inputs: Tensor) -> list[Tensor]:
        """The inputs, then each layer's output."""
        trace = [inputs]
        for matrix, bias, _ in self._layers[:-1]:
            trace.append(torch.addmm(bias, trace[-1], matrix).relu_())
        matrix, bias, _ = self._layers[-1]
        return [*trace, torch.addmm(bias, trace[-1], matrix)]

    def backward(self, trace: list[Tensor], slopes: Tensor, *, keep: bool) -> Tensor:
        """Turn slopes by the output into slopes by the first sums; `keep` sets `gradient`."""
        for depth in reversed(range(len(self._layers))):
            if keep:
                by_matrix, by_bias, _ = self._layer_gradients[depth]
                torch.mm(trace[depth].t(), slopes, out=by_matrix)
                torch.sum(slopes, dim=0, out=by_bias)
            if depth:
                slopes = slopes.mm(self._layers[depth].transposed).mul_(trace[depth].sign())
        return slopes

    def by_inputs(self, slopes: Tensor, columns: slice) -> Tensor:
        """Turn what `backward` returned into slopes by some of the inputs."""
        return slopes.mm(self._layers[0].transposed[:, columns])


def _layers(vector: Tensor, shapes: Sequence[tuple[int, int]]) -> list[_Layer]:
    """The last row of each table is the bias."""
    return [_Layer(table[:-1], table[-1], table[:-1].T) for table in _views(vector, shapes)]


def _views(vector: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = torch.split(vector, [math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
