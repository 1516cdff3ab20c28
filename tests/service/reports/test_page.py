"""The report in a real browser."""

import csv
import os

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains

from service.reports.results import write_results
from tests.servers import program
from tests.service.research.journals import HandJournal
from tests.service.support import random_walk, tillerd, write_csv
from tests.waiting import wait_for

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,1900"),
)


class Page:
    def __init__(self, browser, folder):
        self.browser = browser
        browser.get((folder / "report.html").as_uri())
        self.plot = wait_for(lambda: browser.find_elements("css selector", ".nsewdrag"))[0]
        with (folder / "decisions.csv").open() as file:
            self.decisions = list(csv.DictReader(file))

    def chart(self, expression):
        return self.browser.execute_script(
            f"const chart = document.querySelector('.chart'); return {expression}"
        )

    def drawn(self, name, axis="y"):
        return self.chart(f"Array.from(chart.data.find((each) => each.meta == '{name}').{axis})")

    def drag(self, from_px, to_px):
        """Zoom as a reader does. Pixels count from the middle of the equity curve."""
        before = self.drawn("equity", "x")
        mouse = ActionChains(self.browser, duration=0)
        mouse.move_to_element_with_offset(self.plot, from_px, 0).click_and_hold()
        mouse.move_by_offset(to_px - from_px, 0).release().perform()
        wait_for(lambda: self.drawn("equity", "x") != before)

    def zoom(self, first, last):
        before = self.drawn("equity", "x")
        self.chart(f"void Plotly.relayout(chart, {{'xaxis.range': ['{first}', '{last}']}})")
        wait_for(lambda: self.drawn("equity", "x") != before)

    def tooltip(self, at_px=0):
        mouse = ActionChains(self.browser, duration=0)
        mouse.move_to_element_with_offset(self.plot, at_px, 5).perform()
        time = self.browser.find_element("css selector", ".tooltip caption").text
        return {"time": time, **dict(self.rows(".tooltip"))}

    def rows(self, table):
        cells = "(row) => [...row.cells].map((cell) => cell.textContent)"
        return self.chart(f"[...document.querySelector('{table} tbody').rows].map({cells})")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    # The reader's own zone must make no difference.
    service = webdriver.ChromeService(
        program("chromedriver"), env=os.environ | {"TZ": "Asia/Tokyo"}
    )
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def open_report(browser):
    yield lambda folder: Page(browser, folder)
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def number(text):
    return float(text.replace(",", ""))


def test_zooming_to_one_bar_shows_its_row_of_decisions_csv(open_report, tmp_path):
    prices = write_csv(tmp_path / "prices.csv", random_walk(6000, 0, 300_000, deviation=0.001))
    run = tmp_path / "run"
    tillerd("replay", prices, "--strategy", "momentum", "--no-kill-switches", "--out", run)
    page = open_report(run)
    assert len(page.drawn("equity")) < len(page.decisions) / 2
    whole_scale = np.ptp(page.chart("chart.layout.yaxis.range"))

    page.drag(-40, 40)
    page.drag(-40, 40)
    assert np.ptp(page.chart("chart.layout.yaxis.range")) < whole_scale / 2
    marked = page.drawn("buys") + page.drawn("sells")
    listed = [number(row[3]) for row in page.rows(".fills")]
    assert listed
    assert set(listed) <= set(marked)

    decision = page.decisions[3001]
    time = np.datetime64(decision["time"][:19])
    page.zoom(time - 100, time + 100)
    tooltip = page.tooltip()
    assert len(page.drawn("equity")) == 3  # with one beyond each edge
    assert tooltip["time"] == decision["time"].replace("T", " ").replace("+", " +")
    assert number(tooltip["Price"]) == float(decision["close"])
    assert number(tooltip["Position"]) == pytest.approx(float(decision["position"]), rel=1e-11)
    assert number(tooltip["Target"]) == pytest.approx(float(decision["target"]), abs=1e-6)
    assert number(tooltip["Equity"]) == pytest.approx(float(decision["equity"]), abs=0.005)
    assert tooltip["Model"] == decision["model"]

    ActionChains(page.browser).double_click(page.plot).perform()
    wait_for(lambda: len(page.drawn("equity")) > 1000)


def test_halts_are_shaded_and_a_fill_is_marked_on_its_own_bar(open_report, tmp_path):
    name = "</script><img src=x>"
    journal = HandJournal(tmp_path)
    journal.book(100 + np.arange(9), 1000, position=0, strategy=name)
    journal.fill("a", "1", -3, 101.5, fee=1, day=2)
    journal.event(1, "switch-on", "daily-loss", "lost 6%")
    journal.event(3, "switch-off", "daily-loss")
    journal.event(6, "switch-on", "drawdown", "lost 21%")
    write_results(tmp_path)

    page = open_report(tmp_path)

    assert page.drawn("halted") == [0, 1, 1, 0, 0, 0, 1, 1, 1]
    assert page.tooltip(400)["Halted by"] == "drawdown"
    assert page.tooltip()["Model"] == name
    assert (page.drawn("sells", "x")[0][:10], page.drawn("sells")) == ("2020-01-03", [101.5])
    assert page.rows(".fills") == [["2020-01-03", "Sell", "3", "101.5", "1.00", "0.00"]]


def test_both_bars_of_the_hour_that_repeats_in_autumn_can_be_reached(open_report, tmp_path):
    hours = np.arange(7400)
    HandJournal(tmp_path).book(100 + hours, 1000, interval_ms=3_600_000, zone="America/New_York")
    write_results(tmp_path)
    page = open_report(tmp_path)

    page.zoom("2020-11-01 00:45", "2020-11-01 01:45")

    assert [page.tooltip(at_px)["time"] for at_px in (-200, 200)] == [
        "2020-11-01 01:00:00 -04:00",
        "2020-11-01 01:00:00 -05:00",
    ]
