"""LSTM-DDPG updates a second at the paper's sizes on one thread, beside Stable-Baselines3.

PEER_PYTHON names an interpreter that has stable-baselines3 and the same torch.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import torch

from strategies.lstm_ddpg.agent import Agent
from strategies.lstm_ddpg.replay import PrioritisedReplay
from strategies.lstm_ddpg.settings import LstmDdpgSettings
from strategies.lstm_ddpg.trainer import learn

UPDATES, ROUNDS = 100, 5


def measure(precision, transitions):
    """The best round's updates per CPU-second, and the number of weights trained."""
    settings = LstmDdpgSettings.of("paper", {"precision": precision})
    random = np.random.default_rng(0)
    agent = Agent(random.standard_normal((transitions + 1, 20, 1), np.float32), settings, random)
    replay = PrioritisedReplay(settings.replay_size, settings.importance_exponent, random)
    replay.add(0, random.uniform(-1, 1, (transitions, 3)))
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(UPDATES):
            learn(agent, replay, settings.batch_size)
        seconds.append(time.process_time() - start)
    networks = (agent.encoder, agent.actor, agent.critic)
    return UPDATES / min(seconds), sum(len(network.weights) for network in networks)


def measure_peer(python, transitions):
    script = Path(__file__).with_name("ddpg_update_peer.py")
    command = [python, script, *map(str, (transitions, UPDATES, ROUNDS))]
    return json.loads(subprocess.check_output(command))


def main():
    torch.set_num_threads(1)
    python = os.environ.get("PEER_PYTHON")
    for transitions in (3_000, 100_000):
        print(f"{transitions:,} transitions, batch 128")
        if python:
            peer_rate, peer_weights = measure_peer(python, transitions)
            print(f"  Stable-Baselines3 {peer_rate:7.0f} updates/s")
        for precision in ("float32", "bfloat16"):
            rate, weights = measure(precision, transitions)
            assert not python or weights == peer_weights, "the networks differ"
            ratio = f"  {rate / peer_rate:.1f}x" if python else ""
            print(f"  tillerd {precision:9} {rate:7.0f} updates/s{ratio}")


if __name__ == "__main__":
    main()
