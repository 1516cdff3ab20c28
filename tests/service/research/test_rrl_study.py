import json
import shutil

import numpy as np
import pytest

from service.errors import UserError
from tests.in_process import tillerd
from tests.service.research.prices import closes, write_prices

BARS_A_DAY = 20
CLOSE = closes(0, 40 * BARS_A_DAY, persistence=0.6, deviation=0.002)
OPTIONS = ("--cost-bps", 0.5, "--threshold-points", 1, "--seeds", 1, "--workers", 1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    file = write_prices(folder / "prices.csv", CLOSE, BARS_A_DAY)
    tillerd("study", "rrl", file, "--out", folder / "out", *OPTIONS)
    return file, folder / "out"


def results(folder):
    return json.loads((folder / "study.json").read_text())["results"]


def medians(rows, figure):
    return {label: row[figure]["median"] for label, row in rows.items() if figure in row}


def test_every_learner_finds_a_planted_signal_and_none_beats_the_oracle(finished):
    profits = medians(results(finished[1])["comparison"], "profit")

    learners = ("RRL", "RRL with the LSTM's forecast", "Random forest", "LSTM classifier")
    assert all(0 < profits[name] < profits["Oracle"] for name in learners)


def test_the_oracles_profit_is_the_sum_of_the_moves_less_its_costs(finished):
    close = CLOSE[30 * BARS_A_DAY :]
    moves = np.diff(close)
    held = np.sign(moves) * (np.abs(moves) >= 1)
    expected = held @ (moves / close[:-1]) - 0.5e-4 * np.abs(np.diff([0, *held, 0])).sum()

    returns = medians(results(finished[1])["comparison"], "total_return")

    assert returns["Oracle"] == pytest.approx(expected, rel=1e-3)


def test_costs_and_size_are_charged_as_labelled(finished):
    tables = results(finished[1])
    by_size = list(medians(tables["impact"], "paid_bps").values())

    assert list(medians(tables["costs"], "paid_bps").values()) == pytest.approx([0, 0.1, 0.3, 1, 2])
    assert 0.5 < by_size[0] < by_size[1] < by_size[2]
    assert list(tables["window_days"]) == [f"Training days = {days}" for days in (10, 20, 30)]


def test_an_interrupted_study_runs_only_what_is_missing(finished, tmp_path):
    file, whole = finished
    out = shutil.copytree(whole, tmp_path / "out", ignore=shutil.ignore_patterns("study.*"))
    lost, damaged, *kept = sorted((out / "jobs").iterdir(), key=lambda job: job.stat().st_mtime)[
        ::-1
    ]
    lost.unlink()
    damaged.write_text("")
    before = [job.stat().st_mtime_ns for job in kept]

    tillerd("study", "rrl", file, "--out", out, *OPTIONS)

    assert results(out) == results(whole)
    assert [job.stat().st_mtime_ns for job in kept] == before


def test_other_bars_in_the_same_file_are_not_served_from_the_folder(finished, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out")
    file = write_prices(tmp_path / "prices.csv", np.append(CLOSE[:-1], 1), BARS_A_DAY)
    with pytest.raises(UserError, match="already holds a study"):
        tillerd("study", "rrl", file, "--out", out, *OPTIONS)

    tillerd("study", "rrl", file, "--out", out, "--overwrite", *OPTIONS)

    assert len(list((out / "jobs").iterdir())) == 2 * len(list((finished[1] / "jobs").iterdir()))


@pytest.mark.parametrize(
    ("bars_a_day", "options", "message"),
    [
        (1, (), "needs intraday bars"),
        (100, (), "needs 40 trading days"),
        (3, (), "too few bars"),
        (20, ("--threshold-points", 500), "never moves"),
        (20, ("--threshold-points", "nan"), "above zero"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, bars_a_day, options, message):
    file = write_prices(tmp_path / "prices.csv", CLOSE, bars_a_day)

    with pytest.raises(UserError, match=message):
        tillerd("study", "rrl", file, "--out", tmp_path / "out", *options)

    assert not (tmp_path / "out").exists()
