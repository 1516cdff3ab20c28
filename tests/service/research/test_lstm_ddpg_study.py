import json

import pytest

from adapters.files.options import ReadOptions
from adapters.files.tape import read_tape
from adapters.market import Instrument
from adapters.times.hours import day_date
from service.errors import UserError
from service.research.experiments.market import Market
from service.research.studies.lstm_ddpg import split
from tests.in_process import tillerd
from tests.service.research.prices import closes, write_prices


def test_the_study_fills_the_papers_tables_from_the_test_period(tmp_path):
    close = closes(0, 182)
    file = write_prices(tmp_path / "daily.csv", close)
    other = write_prices(tmp_path / "<b>other.csv", closes(1, 182))
    options = ("--also", other, "--quick", "--seeds", 1, "--workers", 1, "--json")

    study = json.loads(tillerd("study", "lstm-ddpg", file, "--out", tmp_path / "out", *options))

    rewards, positions = study["results"]["rewards"], study["results"]["positions"]
    assert study["period"].startswith("Tested from 2020-06-02 to 2020-06-30")
    held = rewards["Buy and hold"]["total_return"]["median"]
    assert held == pytest.approx(close[-1] / close[-30] - 1)
    levered = rewards["Differential Sharpe reward, levered"]
    assert levered["volatility"]["median"] == pytest.approx(
        rewards["Profit reward"]["volatility"]["median"]
    )
    assert levered["sharpe"]["median"] == pytest.approx(positions["Continuous"]["sharpe"]["median"])
    assert positions["Continuous"]["paid_bps"]["median"] == pytest.approx(1)
    assert len({row["profit"]["median"] for row in study["results"]["inputs"].values()}) == 4
    assert list(study["results"]["markets"]) == ["<b>other: buy and hold", "<b>other: LSTM-DDPG"]
    assert "<b>other" not in (tmp_path / "out" / "study.html").read_text()
    assert {claim["answer"] for claim in study["claims"]} == {"undecided"}


def test_the_csi_300_is_split_as_in_the_paper(market_data):
    tape = read_tape(market_data / "csi300_daily.csv", ReadOptions(), Instrument("csi300"))

    starts = [str(day_date(day)) for day in split(Market("csi300", tape))]

    assert starts == ["2002-07-01", "2014-07-01", "2017-07-03"]


@pytest.mark.parametrize(
    ("bars", "bars_a_day", "options", "message"),
    [
        (500, 10, (), "needs daily bars"),
        (100, 1, (), "training period"),
        (500, 1, ("--from", "2030-01-01"), "no bars"),
        (500, 1, ("--train-until", "2020-10-01"), "together"),
        (500, 1, ("--train-until", "2020-10-01", "--validate-until", "2020-09-01"), "validation"),
        (500, 1, ("--train-until", "2020-10-01", "--validate-until", "2030-01-01"), "test period"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, bars, bars_a_day, options, message):
    file = write_prices(tmp_path / "prices.csv", closes(0, bars), bars_a_day)

    with pytest.raises(UserError, match=message):
        tillerd("study", "lstm-ddpg", file, "--out", tmp_path / "out", *options)

    assert not (tmp_path / "out").exists()
