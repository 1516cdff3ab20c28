"""A random forest that forecasts moves. Its source read the order book; this one reads bars."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from strategies.baselines.moves import WINDOW_BARS
from strategies.features import logs, windows
from strategies.policy import Floats, Prices

_RETURN_SPANS_BARS = (1, 2, 3, 5, 10, WINDOW_BARS - 1)


class Forest:
    def features(self, prices: Prices) -> Floats:
        """Returns over several spans, volatility, the last bar's shape, and its volume."""
        close = windows(logs(prices.close), WINDOW_BARS)
        volume = windows(prices.volume, WINDOW_BARS)
        newest, last, usual_volume = prices[WINDOW_BARS - 1 :], close[:, -1], volume.mean(axis=1)
        return np.column_stack(
            [
                *(last - close[:, -1 - span] for span in _RETURN_SPANS_BARS),
                np.diff(close).std(axis=1),
                *(logs(price) - last for price in (newest.open, newest.high, newest.low)),
                newest.volume / np.where(usual_volume > 0, usual_volume, 1.0),
            ]
        )

    def fit_and_predict(self, known: Floats, classes: Floats, unseen: Floats, seed: int) -> Floats:
        forest = RandomForestClassifier(
            n_estimators=50, min_samples_leaf=10, class_weight="balanced", random_state=seed
        )
        predicted: Floats = forest.fit(known, classes.astype(int)).predict(unseen).astype(float)
        return predicted
