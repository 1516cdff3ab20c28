"""One agent's networks, and the DDPG update (equations 18 to 23)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from strategies.errors import StrategyError
from strategies.lstm_ddpg.networks import Encoder, Head
from strategies.lstm_ddpg.replay import Batch
from strategies.lstm_ddpg.settings import LstmDdpgSettings
from strategies.policy import Integers


class Agent:
    def __init__(
        self, windows: NDArray[np.float32], settings: LstmDdpgSettings, random: np.random.Generator
    ) -> None:
        """`windows` is by window, bar and feature, or else by bar and feature for a long series."""
        self._settings = settings
        device, units, dtype = settings.device, settings.lstm_units, _precision(settings)
        try:
            self.windows = torch.from_numpy(np.require(windows, None, "W")).to(device, dtype)
        except (AssertionError, RuntimeError) as error:
            raise StrategyError(f"Cannot train on {device}: {error}. Use device cpu.") from error
        if windows.ndim == 2:  # Overlapping windows then share their memory.
            self.windows = self.windows.unfold(0, settings.window_bars, 1).transpose(1, 2)
        self.encoder = Encoder(windows.shape[-1], units, device, dtype)
        # Steps too small for bfloat16 add up in this float32 copy.
        self.encoder_weights = self.encoder.initial_weights(random)
        self.encoder.weights.copy_(self.encoder_weights)
        state_size = units + settings.previous_action
        self.actor, self._target_actor = _head_and_target(state_size, device, random)
        self.critic, self._target_critic = _head_and_target(state_size + 1, device, random)
        self._actor_adam = _Adam([self.actor.weights], settings.actor_learning_rate)
        self._critic_adam = _Adam(
            [self.critic.weights, self.encoder_weights], settings.critic_learning_rate
        )

    def update(self, batch: Batch) -> NDArray[np.float32]:
        """Step every network once, and return each transition's temporal-difference error."""
        previous, action, reward = self._tensor(batch.outcomes).chunk(3, dim=1)
        encoded = self.encoder(self.windows_at(batch.windows))
        with torch.inference_mode():
            state = self._state(encoded.detach(), previous)
            wanted = reward
            if discount := self._settings.discount:
                following = self._state(self.encoder(self.windows_at(batch.windows + 1)), action)
                wanted = reward.add(self._target_value(following), alpha=discount)
            trace = self.critic.trace(torch.cat((state, action), dim=1))
            errors = trace[-1] - wanted
            self._improve_critic(encoded, trace, errors, self._tensor(batch.importance))
            self._improve_actor(state)
            self._target_actor.weights.lerp_(self.actor.weights, self._settings.target_rate)
            self._target_critic.weights.lerp_(self.critic.weights, self._settings.target_rate)
        return errors.cpu().numpy()[:, 0]

    def windows_at(self, rows: Integers) -> Tensor:
        return self.windows.index_select(0, self._tensor(rows))

    def _target_value(self, state: Tensor) -> Tensor:
        return self._target_critic(torch.cat((state, self._target_actor(state).tanh_()), dim=1))

    def _improve_critic(
        self, encoded: Tensor, trace: list[Tensor], errors: Tensor, importance: Tensor
    ) -> None:
        """Descend the weighted squared error. This loss alone trains the LSTM."""
        slopes = errors * (importance[:, None] * (2 / len(errors)))
        by_encoded = self.critic.by_inputs(
            self.critic.backward(trace, slopes, keep=True), slice(self._settings.lstm_units)
        )
        self._critic_adam.step([self.critic.gradient, self.encoder.gradient(encoded, by_encoded)])
        self.encoder.weights.copy_(self.encoder_weights)

    def _improve_actor(self, state: Tensor) -> None:
        """Ascend the critic's mean value of the actor's own actions."""
        trace = self.actor.trace(state)
        action = trace[-1].tanh()
        valued = self.critic.trace(torch.cat((state, action), dim=1))
        slopes = (action * action - 1) / len(action)  # the loss is -Q, and tanh' is 1 - tanh^2
        slopes = self.critic.backward(valued, slopes, keep=False)
        self.actor.backward(trace, self.critic.by_inputs(slopes, slice(-1, None)), keep=True)
        self._actor_adam.step([self.actor.gradient])

    def _state(self, encoded: Tensor, previous_action: Tensor) -> Tensor:
        if self._settings.previous_action:
            return torch.cat((encoded, previous_action), dim=1)
        return encoded

    def _tensor(self, values: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(values).to(self.windows.device)


class _Adam:
    """Torch's fused step without its Optimizer class, whose wrappers cost more than the step."""

    def __init__(self, weights: list[Tensor], learning_rate: float) -> None:
        self._weights, self._learning_rate = weights, learning_rate
        self._means = [torch.zeros_like(vector) for vector in weights]
        self._mean_squares = [torch.zeros_like(vector) for vector in weights]
        self._steps = [vector.new_zeros(()) for vector in weights]

    def step(self, gradients: list[Tensor]) -> None:
        adam(
            self._weights,
            gradients,
            self._means,
            self._mean_squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


def _head_and_target(inputs: int, device: str, random: np.random.Generator) -> tuple[Head, Head]:
    head, target = Head(inputs, device), Head(inputs, device)
    head.initialise(random)
    target.weights.copy_(head.weights)
    return head, target


def _precision(settings: LstmDdpgSettings) -> torch.dtype:
    if settings.precision == "auto":
        native = settings.device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if settings.precision == "bfloat16" else torch.float32
