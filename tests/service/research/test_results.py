import csv
import json
import re
from contextlib import closing

import numpy as np
import pytest

from adapters.times.hours import DAY_MS
from service.journal.database import create_or_open
from service.reports.charts import thin
from service.reports.results import write_results
from service.reports.tables import years
from service.reports.terminal import print_summary
from tests.service.research.journals import START_MS, HandJournal


@pytest.fixture
def journal(tmp_path):
    return HandJournal(tmp_path)


def decisions(journal):
    with (journal.folder / "decisions.csv").open() as file:
        return list(csv.DictReader(file))


def page(journal):
    """The report without the chart library."""
    return (journal.folder / "report.html").read_text().partition("</main>")[0]


def add_winner(journal):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 400))
    journal.book(100 * np.cumprod(1 + noise[0]), 1000 * np.cumprod(1.004 + noise[1]))


def test_the_summary_counts_from_the_capital_and_adds_slippage_to_fees(journal):
    journal.book([100, 110, 88, 120], [1000, 1100, 880, 1050], position=[0, 10, 10, 5])
    journal.fill("a", "1", 4, 100, fee=1, slippage=0.5)
    journal.fill("a", "2", 6, 100, fee=2)
    journal.fill("b", "1", -5, 100, fee=1.5)
    journal.fill("outside", "1", 0, 100, fee=0)

    summary = write_results(journal.folder)

    assert (summary["bars"], summary["orders"], summary["halted"]) == (4, 2, None)
    assert summary["total_return"] == pytest.approx(0.05)
    assert summary["max_drawdown"] == pytest.approx(0.2)
    assert summary["costs"] == pytest.approx(5)
    assert summary["break_even_bps"] == pytest.approx(55 / 1500 * 10_000)
    assert summary["mean_exposure"] == pytest.approx((0 + 1 + 1 + 600 / 1050) / 4)
    assert summary["buy_and_hold"]["total_return"] == pytest.approx(0.2)
    assert json.loads((journal.folder / "summary.json").read_text()) == summary


def test_daily_decisions_carry_dates_and_a_missing_target_stays_empty(journal):
    journal.book([100, 101], [1000, 1001], position=[0, 1e-8], target=[0.25, np.nan])

    write_results(journal.folder)

    first, second = decisions(journal)
    assert list(first) == ["time", "close", "target", "position", "equity", "model"]
    assert (first["time"], first["target"], first["model"]) == ("2020-01-01", "0.25", "momentum")
    assert (second["target"], second["position"]) == ("", "0.00000001")


def test_intraday_decisions_carry_the_time_in_the_books_zone(journal):
    journal.book([100, 101], 1000, interval_ms=300_000, zone="Asia/Hong_Kong")

    write_results(journal.folder)

    assert decisions(journal)[1]["time"] == "2020-01-01T08:05:00+08:00"


def test_weekly_bars_are_not_called_days(journal):
    journal.book(100 + np.arange(70), 1000 + np.arange(70), interval_ms=7 * 86_400_000)

    write_results(journal.folder)

    assert "at 52 bars a year" in page(journal)
    assert "trading day" not in page(journal)


def test_the_table_does_not_scale_a_few_days_up_to_a_year(journal, capsys):
    journal.book([100, 101, 103], [1000, 1010, 1030])

    print_summary(write_results(journal.folder))

    assert re.search(r"Sharpe ratio +n/a +n/a", capsys.readouterr().out)


def test_a_year_of_a_few_days_shows_no_sharpe_ratio(journal):
    journal.book(np.full(369, 100), 1000 + np.arange(369) + np.resize([0, 0.5], 369))

    whole, begun = years(write_results(journal.folder)).rows

    assert (whole[4] != "n/a", begun[4]) == (True, "n/a")


def test_a_roll_gap_is_no_profit_for_buy_and_hold(journal):
    journal.book([100, 100, 125, 137.5], 1000, roll_ratio=[1, 1, 0.8, 1])

    assert write_results(journal.folder)["buy_and_hold"]["total_return"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    "equity", [[], [1000], [1000] * 100, [1000, 500, 0, 0], [1000, -50, -80, -20] + [-20] * 99]
)
def test_empty_flat_and_ruined_accounts_get_a_result(journal, capsys, equity):
    journal.book(np.full(len(equity), 100), equity)

    summary = write_results(journal.folder)
    print_summary(summary)

    assert summary["total_return"] == pytest.approx(equity[-1] / 1000 - 1 if equity else 0)
    assert summary["verdict"]["headline"] in capsys.readouterr().out
    assert not summary["verdict"]["edge"]
    assert len(decisions(journal)) == len(equity)
    assert ("lost all its capital by 2020-01-0" in page(journal)) == (min(equity, default=1) <= 0)
    if set(equity) <= {1000}:
        assert (summary["sharpe"], summary["sortino"]) == (0, 0)


def test_a_name_cannot_take_the_place_of_the_script(journal):
    journal.book([100, 101], [1000, 1001], instrument="<!-- plotly -->")
    journal.event(1, "switch-on", "operator", "<!-- plotly -->")

    write_results(journal.folder)

    assert (journal.folder / "report.html").read_text().count("* plotly.js v") == 1


def test_each_decision_keeps_its_model_when_an_earlier_one_returns(journal):
    journal.book([100] * 5, 1000)
    models = ["a", "b", "b", "a", "c"]
    with closing(create_or_open(journal.folder)) as connection, connection:
        query = "UPDATE decisions SET model = ? WHERE time_ms = ?"
        connection.executemany(query, [(m, START_MS + n * DAY_MS) for n, m in enumerate(models)])

    write_results(journal.folder)

    assert [row["model"] for row in decisions(journal)] == models


def test_only_a_latch_that_is_still_on_counts_as_halted(journal, capsys):
    journal.book([100] * 9, 1000)
    journal.event(1, "switch-on", "operator", "asked")
    journal.event(2, "switch-off", "operator")
    journal.event(3, "switch-on", "stale-bars", "late")
    journal.event(4, "switch-on", "daily-loss", "lost 6%")
    assert write_results(journal.folder)["halted"] is None

    journal.event(5, "switch-on", "drawdown", "lost 21%", book=None)
    summary = write_results(journal.folder)
    print_summary(summary)

    assert summary["halted"] == "drawdown: lost 21%"
    assert [(halt["switch"], halt["cleared"]) for halt in summary["halts"]] == [
        ("operator", "2020-01-03"),
        ("daily-loss", None),
        ("drawdown", None),
    ]
    told = capsys.readouterr().out
    assert "Halted on 2020-01-06 by the drawdown switch: lost 21%" in told
    assert "operator switch halted trading once: from 2020-01-02 to 2020-01-03" in told


def test_an_in_sample_notice_comes_first_and_forbids_an_edge(journal, capsys):
    add_winner(journal)
    assert write_results(journal.folder)["verdict"]["edge"]

    journal.event(0, "notice", "in-sample", "The model was trained on these bars.")
    summary = write_results(journal.folder)
    print_summary(summary)

    assert not summary["verdict"]["edge"]
    assert "trained on these bars" in capsys.readouterr().out.splitlines()[0]
    assert page(journal).index("trained on these bars") < page(journal).index("<h1>")


def test_the_years_compound_to_the_total(journal):
    add_winner(journal)

    summary = write_results(journal.folder)

    assert [year["year"] for year in summary["years"]] == [2020, 2021]
    growth = np.prod([1 + year["return"] for year in summary["years"]])
    assert growth == pytest.approx(1 + summary["total_return"])


def test_books_on_different_intervals_add_up_at_each_close(journal):
    journal.book([10, 11], [1000, 1100], name="daily")
    journal.book([10, 10, 5, 10], [3000, 3000, 2600, 3100], capital="3000", interval_ms=43_200_000)

    summary = write_results(journal.folder)

    assert summary["total_return"] == pytest.approx(200 / 4000)
    # The daily book's gain comes at its close, too late to soften the other's fall at noon.
    assert summary["max_drawdown"] == pytest.approx(400 / 4000)
    assert summary["books"]["daily"]["total_return"] == pytest.approx(0.1)
    assert [row["book"] for row in decisions(journal)] == ["daily"] * 2 + ["main"] * 4


def test_names_and_reasons_stay_text(journal, capsys):
    nasty = "=[red]</script><img src=x>"
    journal.book([1, 2], 1000, name=nasty, instrument=nasty, currency=nasty)
    journal.book([1, 2], 1000)
    journal.event(1, "switch-on", "operator", nasty)

    print_summary(write_results(journal.folder))

    assert nasty in capsys.readouterr().out
    assert "<img" not in page(journal)
    assert decisions(journal)[0]["book"] == f"'{nasty}"


def test_the_report_loads_nothing_from_elsewhere(journal):
    add_winner(journal)

    write_results(journal.folder)

    assert not re.search(r"https?://|src=", page(journal))
    assert "plotly.js v" in (journal.folder / "report.html").read_text()


@pytest.mark.parametrize("length", [1, 200, 201, 100_003])
def test_thinning_keeps_the_ends_and_the_extremes(length):
    values = np.random.default_rng(length).normal(size=length)

    rows = thin(values, 100)

    assert len(rows) <= 202
    assert {0, length - 1, values.argmin(), values.argmax()} <= set(rows)


def test_a_futures_value_counts_its_multiplier(journal):
    journal.book([100, 101], [10_000, 10_040], position=[0, 1], multiplier="50", capital="10000")
    journal.fill("a", "1", 1, 100, fee=10)

    summary = write_results(journal.folder)

    assert (summary["paid_bps"], summary["break_even_bps"]) == pytest.approx((20, 100))
    assert summary["mean_exposure"] == pytest.approx(5050 / 10_040 / 2)


def test_what_kept_the_strategy_from_trading_is_told_once(journal):
    journal.book([100] * 9, 1000)
    for day in (1, 2):
        journal.event(day, "notice", "few-lots", f"It buys {day} lots.")
        journal.event(day, "retrain-failed", "abc", f"Reason {day}.")
    journal.event(3, "switch-on", "old-model", "It is old.")

    assert write_results(journal.folder)["notices"] == [
        "It buys 2 lots.",
        "A retrain failed 2 times. The last: Reason 2.",
        "The old-model switch held back new risk once. The last: It is old.",
    ]
