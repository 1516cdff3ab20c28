import math

import pytest

from adapters.times.hours import DAY_MS, HOUR_MS
from service.config.schema import RetrainSettings
from service.errors import UserError
from tests.service.scripted import Learner, model_of
from tests.service.support import START_MS, candles, column, numbers, play, random_walk, replay_book


def events(journal):
    query = "SELECT time_ms, kind, detail FROM events WHERE kind NOT LIKE 'switch%'"
    return [((at - START_MS) // DAY_MS, kind, text) for at, kind, text in journal.execute(query)]


def sizes_by_day(journal):
    query = "SELECT trading_day - 18262, abs(target) FROM decisions"
    return dict(journal.execute(query).fetchall())


def rolled(acts, days=65, **plan):
    book = replay_book(random_walk(days), Learner(options={"acts": acts}), **plan)
    return play(book, kill_switches=False)


def test_each_model_sees_thirty_trading_days_and_serves_the_next_ten():
    bars = random_walk(24 * 80, interval_ms=HOUR_MS)
    bars = bars[(bars.time_ms // DAY_MS + 3) % 7 < 5]  # weekdays
    days = sorted(set((bars.time_ms // DAY_MS).tolist()))
    journal = play(replay_book(bars, Learner()), kill_switches=False)
    served = journal.execute(
        "SELECT model, min(trading_day), max(trading_day) FROM decisions GROUP BY model ORDER BY 2"
    ).fetchall()
    windows = [
        (days[start] * DAY_MS, days[start + 29] * DAY_MS + 23 * HOUR_MS) for start in (0, 10, 20)
    ]
    assert [row[0] for row in served] == [model_of([0.3, 0], HOUR_MS, *ends).id for ends in windows]
    assert [row[1:] for row in served] == [
        (days[30], days[39]),
        (days[40], days[49]),
        (days[50], days[-1]),
    ]


@pytest.mark.parametrize(
    ("line", "objection"),
    [([math.nan, 0], "not finite"), ([0, 1], "stuck at +1.00"), ([1, 0], "turnover")],
)
def test_a_faulty_candidate_is_rejected_and_the_last_good_model_goes_on(line, objection):
    journal = rolled({"39": line, "49": [0.2, 0]}, retrain=RetrainSettings(max_turnover=0.6))
    day, kind, detail = events(journal)[1]
    assert (day, kind) == (40, "model-rejected")
    assert objection in detail
    assert [sizes_by_day(journal)[day] for day in (39, 45, 50)] == [0.3, 0.3, 0.2]


def test_a_candidate_that_stands_aside_is_no_fault():
    assert sizes_by_day(rolled({"39": [0, 0]}))[40] == 0


def test_a_failed_retrain_is_tried_again_the_next_day():
    journal = rolled({"39": "raise"}, days=45)
    assert [event[:2] for event in events(journal)][1:] == [
        (40, "retrain-failed"),
        (41, "model-promoted"),
    ]
    assert "the loss diverged" in events(journal)[1][2]


@pytest.mark.parametrize(("gain", "kind"), [(-0.3, "model-rejected"), (0.4, "model-promoted")])
def test_a_candidate_must_not_be_clearly_worse_on_bars_that_neither_has_seen(gain, kind):
    closes = [100 + abs(bar % 20 - 10) for bar in range(205)]  # moves persist, so following pays
    learner = Learner(options={"rolls": False, "acts": {"139": [gain, 0]}})
    retrain = RetrainSettings(every_days=100, window_days=100, holdout_bars=60)
    journal = play(replay_book(candles(closes), learner, retrain=retrain), kill_switches=False)
    assert [event[:2] for event in events(journal)] == [(100, "model-promoted"), (200, kind)]


def test_a_model_past_its_age_limit_may_reduce_but_takes_no_new_risk():
    model = model_of([0.5, 0], DAY_MS, 0, START_MS - DAY_MS)
    book = replay_book(
        candles([100, 101, 102, 103, 102, 101]),
        Learner(options={"rolls": False}),
        model=model,
        retrain=RetrainSettings(max_age_days=3),
    )
    journal = play(book, fill="close")
    assert [
        position > 0 for position in numbers(journal, "SELECT position FROM decisions")[:3]
    ] == [True] * 3
    assert numbers(journal, "SELECT position FROM decisions")[3:] == [0, 0]
    assert column(journal, "SELECT subject FROM events WHERE kind = 'switch-on'") == ["old-model"]


@pytest.mark.parametrize(("start", "notices"), [(10, ["in-sample"]), (11, [])])
def test_a_replay_over_bars_that_the_model_has_seen_says_so(start, notices):
    model = model_of([0.5, 0], DAY_MS, 0, START_MS + 10 * DAY_MS)
    journal = play(replay_book(random_walk(20), Learner(), start=start, model=model))
    assert column(journal, "SELECT subject FROM events WHERE kind = 'notice'") == notices


def test_a_model_of_another_interval_is_refused():
    with pytest.raises(UserError, match="trained on 1h bars, and these are 1d"):
        play(replay_book(random_walk(20), Learner(), model=model_of([0.5, 0], HOUR_MS, 0, 0)))


def test_too_few_days_to_train_on_is_refused():
    with pytest.raises(UserError, match="at least 30 days"):
        rolled({}, days=30)
