import json
from datetime import date, datetime

import pytest

from adapters.market import Instrument
from adapters.times.hours import HOUR_MS
from service.errors import UserError
from service.execution.planning import limit_names
from service.models.windows import training_set
from service.reports.explanation import MEANINGS, explain
from strategies.bundle import save_model
from strategies.catalog import load_strategy
from tests import in_process
from tests.service.bookkeeping.conftest import rows, summary_of
from tests.service.support import random_walk, tillerd, write_csv


def test_a_decision_is_shown_with_its_inputs_order_and_fill(portfolio):
    trade = next(x for x in rows(portfolio / "trades.csv")[10:] if x["market"] == "GOLD")
    decisions = [x for x in rows(portfolio / "decisions.csv") if x["market"] == "GOLD"]
    row = [x["time"] for x in decisions].index(trade["time"]) - 1
    decision = decisions[row]

    shown = tillerd("explain", portfolio, "--at", decision["time"], "--market", "gold").stdout
    found = explain(portfolio, date.fromisoformat(decision["time"]), "GOLD")

    assert f"Forecast {float(decision['target']):+.4f}" in shown
    assert f"{float(trade['quantity']):+g} at {trade['price']}" in shown
    assert "log_return" in shown
    assert found["inputs"]["closes"][-2:] == [float(x["close"]) for x in decisions[row - 1 :][:2]]
    assert found["inputs"]["signals"] == pytest.approx([float(decision["target"])])
    assert (found["orders"][0]["id"], found["notes"]) == (trade["order_id"], [])


def test_each_limit_is_put_in_words(prices, tmp_path):
    words = "--strategy momentum --band 0.3 --leverage 3 --max-drawdown 0.05 --out"
    in_process.tillerd("replay", prices, *words.split(), tmp_path)
    days = [x["time"] for x in rows(tmp_path / "decisions.csv")]
    early = (in_process.tillerd("explain", tmp_path, "--at", day) for day in days[:5])

    assert any("no-trade band" in text and "`band` is 0.3." in text for text in early)
    (limit,) = explain(tmp_path, date.fromisoformat(days[-1]))["limits"]
    assert (limit["name"], limit["detail"]) == (
        "drawdown",
        summary_of(tmp_path)["halts"][-1]["reason"],
    )
    assert set(limit_names(-1).split(",")) == set(MEANINGS)


@pytest.mark.parametrize(
    ("at", "market", "message"),
    [
        (date(2020, 5, 1), None, "Say which with --market"),
        (date(2020, 5, 1), "SILVER", "It has .*GOLD"),
        (date(2020, 1, 2), "GOLD", "run from 2020-01-21 to 2020-07-18"),
        (datetime.fromisoformat("2020-07-19T00:01"), "GOLD", "no decision at 2020-07-19T00:01"),
    ],
)
def test_a_question_with_no_answer_says_what_there_is(portfolio, at, market, message):
    with pytest.raises(UserError, match=message):
        explain(portfolio, at, market)


def test_an_rrl_that_stands_aside_says_why_everywhere(tmp_path):
    bars, run, bundle = random_walk(400, interval_ms=HOUR_MS), tmp_path / "run", tmp_path / "model"
    model = load_strategy("rrl").train(training_set(bars[:300], Instrument("hours")), seed=0)
    save_model(model, bundle)
    (config := tmp_path / "tillerd.toml").write_text('state_dir = "run"')
    words = "--strategy rrl --from 2020-01-14T05:00 --to 2020-01-15T08:00+08:00 --model"
    prices = write_csv(tmp_path / "hours.csv", bars)
    in_process.tillerd("replay", prices, *words.split(), bundle, "--out", run)
    why = f"nothing after costs (t = {model.card.validation['cross_validated_t']:.2f})"

    shown = in_process.tillerd("explain", run, "--at", "2020-01-14 06:30")
    card = json.loads(in_process.tillerd("models", "show", model.id, run, "--json"))

    times = [x["time"] for x in rows(run / "decisions.csv")]
    assert (times[0], times[-1]) == ("2020-01-14T05:00:00+00:00", "2020-01-15T00:00:00+00:00")
    assert "the bar of 2020-01-14T06:00:00+00:00" in shown
    assert f"Model {model.id}: rrl" in shown
    assert why in shown
    assert why in in_process.tillerd("status", "--config", config)
    assert why in tillerd("models", "show", bundle).stdout
    assert (card["id"], card["last_seen"]) == (model.id, "2020-01-13T11:00:00Z")
    assert f"main  {model.id}" in in_process.tillerd("models", "list", run)
