"""The LSTM and the dense heads. Each keeps its weights in one vector, so a step is one call."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN_UNITS = (64, 32)
_OUTPUT_BOUND = 3e-3  # Outputs start near zero, as in the first DDPG paper.


class Encoder:
    """Sums up each window in the LSTM's last state."""

    def __init__(
        self, features: int, units: int, device: str = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self._lstm = nn.LSTM(features, units, batch_first=True, device=device, dtype=dtype)
        self._parameters = list(self._lstm.parameters())
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)

    def __call__(self, windows: Tensor) -> Tensor:
        _, (state, _) = self._lstm(windows.to(self.weights.dtype))
        return state.squeeze(0).float()  # type: ignore[no-any-return]

    def initial_weights(self, random: np.random.Generator) -> Tensor:
        bound = self._lstm.hidden_size**-0.5
        values = random.uniform(-bound, bound, len(self.weights))
        return torch.tensor(values, dtype=torch.float32, device=self.weights.device)

    def gradient(self, states: Tensor, slopes: Tensor) -> Tensor:
        """The gradient by the weights, given the slopes by the states that a call returned."""
        parts = torch.autograd.grad(states, self._parameters, slopes)
        return torch.cat([part.flatten() for part in parts]).float()


class Head:
    """Two ReLU layers and one output.

    The backward pass is written out, since at this size autograd's book-keeping outweighs the sums.
    """

    def __init__(self, inputs: int, device: str = "cpu") -> None:
        sizes = (inputs, *HIDDEN_UNITS, 1)
        count = sum((rows + 1) * columns for rows, columns in pairwise(sizes))
        self.weights = torch.zeros(count, device=device)
        self.gradient = torch.zeros(count, device=device)
        self._layers = _layers(self.weights, sizes)
        self._layer_gradients = _layers(self.gradient, sizes)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.trace(inputs)[-1]

    def initialise(self, random: np.random.Generator) -> None:
        for matrix, bias in self._layers:
            bound = len(matrix) ** -0.5 if len(bias) > 1 else _OUTPUT_BOUND
            for part in (matrix, bias):
                part.copy_(torch.from_numpy(random.uniform(-bound, bound, part.shape)))

    def trace(self, inputs: Tensor) -> list[Tensor]:
        """The inputs, then each layer's output."""
        trace = [inputs]
        for matrix, bias in self._layers[:-1]:
            trace.append(torch.addmm(bias, trace[-1], matrix).relu_())
        matrix, bias = self._layers[-1]
        return [*trace, torch.addmm(bias, trace[-1], matrix)]

    def backward(self, trace: list[Tensor], slopes: Tensor, *, keep: bool, wanted: slice) -> Tensor:
        """Turn slopes by the output into slopes by the `wanted` inputs; `keep` sets `gradient`."""
        for depth in reversed(range(len(self._layers))):
            if keep:
                by_matrix, by_bias = self._layer_gradients[depth]
                torch.mm(trace[depth].T, slopes, out=by_matrix)
                torch.sum(slopes, dim=0, out=by_bias)
            if depth:
                slopes = torch.mm(slopes, self._layers[depth][0].T).mul_(trace[depth].sign())
        return torch.mm(slopes, self._layers[0][0][wanted].T)


def _layers(vector: Tensor, sizes: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Each layer's matrix and bias, as views of `vector`."""
    blocks = vector.split([(rows + 1) * columns for rows, columns in pairwise(sizes)])  # type: ignore[no-untyped-call]
    tables = [block.view(-1, columns) for block, columns in zip(blocks, sizes[1:], strict=True)]
    return [(table[:-1], table[-1]) for table in tables]
