"""An LSTM that forecasts moves from 30 prices: one layer of 64 units, with dropout of 0.2."""

import numpy as np
import torch
from torch import Tensor, nn

from strategies.baselines.moves import WINDOW_BARS
from strategies.features import MIN_DEVIATION, logs, windows
from strategies.policy import Floats, Prices
from strategies.threads import one_thread

_UNITS, _DROPOUT, _CLASSES = 64, 0.2, 3
_UPDATES, _BATCH_ROWS, _LEARNING_RATE = 100, 128, 0.005  # the source gives none of these


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, _UNITS, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(_UNITS, _CLASSES))

    def forward(self, prices: Tensor) -> Tensor:
        _, (state, _) = self.lstm(prices[:, :, None])
        scores: Tensor = self.head(state[0])
        return scores


class LstmClassifier:
    def features(self, prices: Prices) -> Floats:
        """Each close against the window's last."""
        close = windows(logs(prices.close), WINDOW_BARS)
        return close - close[:, -1:]

    def fit_and_predict(self, known: Floats, classes: Floats, unseen: Floats, seed: int) -> Floats:
        scale = max(float(known.std()), MIN_DEVIATION)
        with one_thread(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = _fit(torch.tensor(known / scale).float(), torch.tensor(classes).long() + 1)
            with torch.no_grad():
                batches = torch.split(torch.tensor(unseen / scale).float(), 1024)
                scores = torch.cat([network(batch) for batch in batches])
        return scores.argmax(dim=1).numpy().astype(np.float64) - 1


def _fit(inputs: Tensor, labels: Tensor) -> nn.Module:
    network = _Network()
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    # Unweighted, it would learn to call the commonest class every time.
    loss = nn.CrossEntropyLoss(weight=1 / labels.bincount(minlength=_CLASSES).clamp(min=1))
    for rows in torch.randint(len(labels), (_UPDATES, _BATCH_ROWS)):
        optimiser.zero_grad()
        loss(network(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    return network.eval()
