"""Figures that a halt, an adopted position or a long run could distort."""

from contextlib import closing

import numpy as np
import pytest

from service.journal.database import open_readonly
from service.reports.record import read_run
from service.reports.results import write_results
from service.reports.terminal import print_summary
from service.reports.timeline import timeline
from strategies.evaluation.performance import rolling_sharpe, sharpe_ratio
from tests.service.research.journals import HandJournal

SWINGS = 1000 * np.cumprod(np.append(1, np.resize([1.02, 0.976], 100)))
CLOSE = 100.0 + np.arange(1000)


@pytest.fixture
def journal(tmp_path):
    return HandJournal(tmp_path)


def told(journal, capsys):
    """Return the summary, and what the terminal and the page say."""
    summary = write_results(journal.folder)
    print_summary(summary)
    page = (journal.folder / "report.html").read_text().partition("</main>")[0]
    return summary, (capsys.readouterr().out, page)


def add_book_that_goes_flat(journal, left=0, **terms):
    """It is exposed for 100 bars, and out on the next."""
    position = np.pad(np.full(100, 5.0), (0, 900), constant_values=left)
    journal.book(CLOSE, np.pad(SWINGS, (0, 899), "edge"), position=position, **terms)


@pytest.mark.parametrize("dust", [0, 0.001])
def test_after_a_lasting_halt_the_figures_are_those_up_to_it(journal, capsys, dust):
    add_book_that_goes_flat(journal, left=dust)
    journal.event(99, "switch-on", "drawdown", "lost 20%")

    summary, outputs = told(journal, capsys)

    returns = SWINGS[1:] / SWINGS[:-1] - 1
    assert summary["volatility"] == pytest.approx(returns.std(ddof=1) * np.sqrt(365))
    assert summary["total_return"] == pytest.approx(SWINGS[-1] / 1000 - 1)
    assert summary["buy_and_hold"]["total_return"] == pytest.approx(1)
    assert (summary["bars"], summary["days"], len(summary["years"])) == (1000, 100, 1)
    assert summary["final_halt"] == {
        "time": "2020-04-09",
        "switch": "drawdown",
        "figures_until": "2020-04-10",
        "idle_days": 899,
        "buy_and_hold_to_end": pytest.approx(9.99),
    }
    assert summary["verdict"]["headline"].startswith("Halted on 2020-04-09.")
    for text in outputs:
        assert text.index("by the drawdown switch") < text.index("Up to the halt it returned")
        assert "Up to 2020-04-10" in text


def test_a_halt_that_keeps_its_position_cuts_nothing(journal):
    add_book_that_goes_flat(journal, left=5)
    journal.event(99, "switch-on", "operator-hold", "asked")

    summary = write_results(journal.folder)

    assert (summary["days"], summary["final_halt"]["figures_until"]) == (999, None)


def test_the_total_is_cut_only_once_every_book_has_halted(journal):
    for name in "ab":
        add_book_that_goes_flat(journal, name=name)
    journal.event(99, "switch-on", "drawdown", "lost 20%", book=1)
    summary = write_results(journal.folder)
    assert [each["days"] for each in (summary, *summary["books"].values())] == [999, 100, 999]

    journal.event(200, "switch-on", "operator", "asked", book=2)
    assert write_results(journal.folder)["days"] == 200


def test_an_adopted_position_is_not_traded_value(journal):
    journal.book([100, 101], [1000, 1008], position=9)
    journal.fill("outside", "1", 8, 100, fee=0)
    assert write_results(journal.folder)["turnover"] == 0

    journal.fill("a", "1", 1, 100, fee=1)
    assert write_results(journal.folder)["paid_bps"] == pytest.approx(100)


def test_each_repair_of_the_data_is_told_once(journal, capsys):
    journal.book([100, 101], 1000)
    repairs = ["Dropped 3 rows with no close.", "Sorted the rows by time."]
    for repair in repairs * 2:
        journal.event(0, "notice", "data", repair)

    summary, outputs = told(journal, capsys)

    assert summary["notices"] == repairs
    assert all(repair in text for repair in repairs for text in outputs)


def test_who_made_or_lost_the_money_comes_before_the_verdict(journal, capsys):
    journal.book([100, 101], [1000, 900], name="loser")
    journal.book([100, 101], [1000, 1250], name="winner")

    summary, outputs = told(journal, capsys)

    for text in outputs:
        places = [text.index(word) for word in ("winner", "250.00", "loser", "-100.00")]
        assert places == sorted(places)
        assert places[-1] < text.index(summary["verdict"]["headline"])


def test_months_and_drawdowns_have_their_dates(journal):
    equity = np.repeat([1000, 900, 1100, 1210, 847, 968], [10, 10, 11, 20, 9, 3])
    journal.book(CLOSE[:63], equity)

    summary = write_results(journal.folder)

    months = {"2020-01": 0.1, "2020-02": -0.23, "2020-03": 1 / 7}
    assert summary["months"] == pytest.approx(months)
    assert [list(fall.values()) for fall in summary["drawdowns"]] == [
        [pytest.approx(0.3), "2020-02-20", "2020-02-21", None, 12],
        [pytest.approx(0.1), "2020-01-10", "2020-01-11", "2020-01-21", 11],
    ]


def test_a_rolling_sharpe_ratio_looks_back_and_has_no_value_while_flat():
    returns = np.append(np.random.default_rng(0).normal(0, 0.01, 30), np.zeros(10))

    ratios = rolling_sharpe(returns, 10, 252)

    assert np.flatnonzero(np.isnan(ratios)).tolist() == [*range(9), 39]
    assert ratios[20] == pytest.approx(sharpe_ratio(returns[11:21], 252))


def test_past_its_limit_a_chart_keeps_real_bars_and_says_that_it_is_thinned(journal):
    equity = 1000 + np.random.default_rng(0).normal(size=1000).cumsum()
    journal.book(CLOSE, equity)
    with closing(open_readonly(journal.folder)) as connection:
        (book,) = read_run(connection).books

    whole, thinned = (
        timeline(book.track, book.terms, [], book.markets[0], most) for most in (1000, 999)
    )

    assert (len(whole["bars"]["equity"]), whole["omissions"]) == (1000, [])
    rows = (thinned["bars"]["close"] - 100).astype(int)
    assert thinned["bars"]["equity"] == pytest.approx(equity[rows])
    assert {equity.argmin(), equity.argmax()} <= set(rows)
    assert f"thinned to {len(rows)} of 1,000 bars" in thinned["omissions"][0]
