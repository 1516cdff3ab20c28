"""The Stable-Baselines3 side of ddpg_update, which runs it in the peer's own environment."""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DDPG
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class Noise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (20, 1))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        window = self.np_random.standard_normal((20, 1), np.float32)
        return window, self.np_random.uniform(-1, 1), False, False, {}


class Lstm(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 64)
        self.lstm = torch.nn.LSTM(1, 64, batch_first=True)

    def forward(self, windows):
        return self.lstm(windows)[1][0][0]


def main(transitions, updates, rounds):
    torch.set_num_threads(1)
    networks = {
        "features_extractor_class": Lstm,
        "share_features_extractor": True,
        "net_arch": [64, 32],
    }
    model = DDPG(
        "MlpPolicy",
        Noise(),
        buffer_size=100_000,
        learning_starts=transitions,
        gamma=0.8,
        tau=0.01,
        policy_kwargs=networks,
        device="cpu",
        seed=0,
    )
    model.learn(transitions)  # This only fills the replay buffer.
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        model.train(updates, batch_size=128)
        seconds.append(time.process_time() - start)
    weights = {*model.actor.parameters(), *model.critic.parameters()}
    print(json.dumps([updates / min(seconds), sum(part.numel() for part in weights)]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
