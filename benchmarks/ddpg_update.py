"""LSTM-DDPG updates a second at the paper's sizes on one thread, beside Stable-Baselines3."""

import json
import subprocess
import time
import timeit
from pathlib import Path

import numpy as np
import torch

from benchmarks.processes import peer_python
from strategies.lstm_ddpg.agent import Agent
from strategies.lstm_ddpg.replay import PrioritisedReplay
from strategies.lstm_ddpg.settings import LstmDdpgSettings
from strategies.lstm_ddpg.trainer import learn

UPDATES, ROUNDS = 50, 10


def best_seconds(function):
    rounds = timeit.repeat(function, timer=time.process_time, number=UPDATES, repeat=ROUNDS)
    return min(rounds) / UPDATES


def lstm_passes(encoder, windows, slopes):
    """What no update can do without: forward and back on states, and forward on the next ones."""
    encoder.gradient(encoder(windows), slopes)
    with torch.no_grad():
        encoder(windows)


def measure(precision, transitions):
    """The CPU-seconds of an update and of its LSTM passes, and the number of weights trained."""
    settings = LstmDdpgSettings.of("paper", {"precision": precision})
    random, batch_size = np.random.default_rng(0), settings.batch_size
    agent = Agent(random.standard_normal((transitions + 1, 20, 1), np.float32), settings, random)
    replay = PrioritisedReplay(settings.replay_size, settings.importance_exponent, random)
    replay.add(0, random.uniform(-1, 1, (transitions, 3)))
    windows, slopes = agent.windows[:batch_size], torch.randn(batch_size, settings.lstm_units)
    return (
        best_seconds(lambda: learn(agent, replay, batch_size)),
        best_seconds(lambda: lstm_passes(agent.encoder, windows, slopes)),
        sum(len(network.weights) for network in (agent.encoder, agent.actor, agent.critic)),
    )


def measure_peer(python, transitions):
    script = Path(__file__).with_name("ddpg_update_peer.py")
    command = [python, script, *map(str, (transitions, UPDATES, ROUNDS))]
    return json.loads(subprocess.check_output(command))


def main():
    torch.set_num_threads(1)
    python = peer_python("stable-baselines3")
    for transitions in (3_000, 100_000):
        print(f"{transitions:,} transitions, batch 128")
        peer_rate, peer_weights = measure_peer(python, transitions)
        print(f"  Stable-Baselines3 {peer_rate:4.0f} updates/s, {1000 / peer_rate:.2f} ms each")
        for precision, goal in (("float32", 3), ("bfloat16", 5)):
            update_s, lstm_s, weights = measure(precision, transitions)
            assert weights == peer_weights, "the networks differ"
            ratio = f", {1 / update_s / peer_rate:.1f}x (goal {goal})"
            print(
                f"  tillerd {precision:9} {1 / update_s:4.0f} updates/s, {1000 * update_s:.2f} ms "
                f"each, of which {1000 * lstm_s:.2f} in torch's LSTM{ratio}"
            )


if __name__ == "__main__":
    main()
