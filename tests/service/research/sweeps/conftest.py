import json

import numpy as np
import polars as pl
import pytest

from tests.in_process import tillerd
from tests.service.research.sweeps import plugin
from tests.strategies.markets import walk


def write_prices(path, prices, hours_a_bar=24):
    time = np.datetime64("2020-01-01", "ms") + np.arange(len(prices)) * hours_a_bar * 3_600_000
    pl.DataFrame({"time": time, **vars(prices)}).write_csv(path)


def tillerd_json(*words):
    return json.loads(tillerd(*words, "--json"))


def sweep(*words, strategy="momentum", file="prices.csv", trials=4, workers=1):
    options = ["--strategy", strategy, "--trials", trials, "--workers", workers]
    return tillerd_json("sweep", file, *options, *words)


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    """500 days on which each return repeats a third of the last, so that short windows win."""
    monkeypatch.chdir(tmp_path)
    bars = walk(500, seed=1, autocorrelation=0.35)
    write_prices(tmp_path / "prices.csv", bars)
    return bars


@pytest.fixture
def _moody(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", plugin.install(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
