"""Runs that several tests look into."""

import csv
import json

import pytest

from tests.service.support import random_walk, tillerd, write_csv

HOSTILE = "@SUM(1)"


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="package")
def portfolio(tmp_path_factory):
    """Two futures, of which one counts in euros and has a formula for a name."""
    folder = tmp_path_factory.mktemp("portfolio")
    markets = {"GOLD": random_walk(200, 1), HOSTILE: random_walk(200, 2)}
    dates = markets["GOLD"].time_ms.astype("datetime64[ms]").astype("datetime64[D]")
    files = {
        "prices": ["date,market,open,high,low,close"],
        "fx": ["date,EURUSD", *(f"{x},{1.1 + row / 2000:.4f}" for row, x in enumerate(dates))],
        "contracts": [
            "market,asset_class,currency,multiplier,cost_bps",
            "GOLD,metals,USD,10,1",
            f"{HOSTILE},equity,EUR,5,2",
        ],
    }
    for name, bars in markets.items():
        files["prices"] += [
            f"{date},{name},{bar.open},{bar.high},{bar.low},{bar.close}"
            for date, bar in zip(dates, bars, strict=True)
        ]
    for name, lines in files.items():
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    words = "replay prices.csv --markets all --contracts contracts.csv --fx fx.csv --out run"
    words += " --strategy momentum --target-volatility 0.1 --leverage 1.5 --band 0.02"
    tillerd(*words.split(), cwd=folder)
    return folder / "run"


@pytest.fixture(scope="package")
def prices(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("prices") / "prices.csv", random_walk(300))
