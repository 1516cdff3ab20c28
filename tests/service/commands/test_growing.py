"""A book changes its capital, strategy or name, and `check` says what the next start would meet."""

import json

import pytest
from typer.testing import CliRunner

from service.cli.main import app
from service.errors import UserError
from tests import in_process
from tests.service.support import Service, candles, random_walk, write_csv
from tests.venues.rehearsal import KEYS, QUICK, Daemon, book, configuration
from tests.venues.server import FakeVenue


class Replaying(Service):
    """A daemon on a file. Each start plays on to a later day, and runs in this process."""

    def __init__(self, folder, prices):
        super().__init__(folder, "")
        self.prices = prices

    def configure(self, until, *books):
        usual = {"strategy": "buy-and-hold", "file": str(self.prices), "cost_bps": 0, "band": 0}
        lines = ['mode = "replay"', "metrics.enabled = false", f"replay.to = {until}"]
        for each in books:
            lines += ["[[books]]", *(f"{k} = {json.dumps(v)}" for k, v in (usual | each).items())]
        self.config.write_text("\n".join(lines))

    def do(self, *words):
        return in_process.tillerd(*words, "--config", self.config)

    def play(self, until, *books):
        self.configure(until, *books)
        self.do("run")
        return json.loads(self.do("status", "--json"))

    def report(self):
        return json.loads(in_process.tillerd("report", self.state, "--json"))

    def changes(self):
        return self.rows("SELECT subject, detail FROM events WHERE kind = 'book-changed'")


def test_added_capital_is_no_profit_and_leaves_the_drawdown_as_it_stood(tmp_path):
    closes = [100, 100, 125, 120, 120, 120, 132, 132, 132, 132]
    daemon = Replaying(tmp_path, write_csv(tmp_path / "prices.csv", candles(closes)))
    small = {"capital": 1000}
    assert daemon.play("2020-01-05", small)["risk"]["drawdown"] == pytest.approx(0.04)
    assert "recorded" in daemon("capital", 3000).stdout
    assert "has a capital of 3,000, and an equity of 3,200.00" in daemon.do("check")
    status = daemon.play("2020-01-06", small)
    assert [status["risk"][key] for key in ("capital", "equity", "drawdown")] == pytest.approx(
        [3000, 3200, 0.04]
    )
    assert status["books"][0]["exposure"] == pytest.approx(1)
    assert "still says 1,000" in daemon.do("check")
    assert daemon.play("2020-01-07", small)["risk"]["equity"] == pytest.approx(3520)
    assert daemon.play("2020-01-08", {"capital": 3000})["risk"]["equity"] == pytest.approx(3520)
    assert daemon.play("2020-01-10", {"capital": 500})["risk"]["equity"] == pytest.approx(1020)
    assert [detail for _, detail in daemon.changes()] == [
        "The operator changed the capital from 1,000 to 3,000.",
        "The configuration changed the capital from 3,000 to 500.",
    ]
    summary = daemon.report()
    assert [summary[key] for key in ("profit", "total_return", "max_drawdown")] == pytest.approx(
        [520, 0.32, 0.04]
    )
    assert any("from 1,000 to 3,000" in notice for notice in summary["notices"])


def test_neither_capital_nor_a_new_name_ends_a_halt_but_removing_the_book_does(tmp_path):
    prices = write_csv(tmp_path / "prices.csv", candles([100, 100, 70, *[70] * 9]))
    other = write_csv(tmp_path / "other.csv", candles([50] * 12))
    daemon, steady = Replaying(tmp_path, prices), {"name": "b", "file": str(other), "capital": 9000}
    before = daemon.play("2020-01-05", {"name": "a", "capital": 1000}, steady)
    daemon.configure("2020-01-06", {"name": "a", "capital": 200}, steady)
    with pytest.raises(UserError, match=r"has lost 300\.00"):
        daemon.do("run")
    with pytest.raises(UserError, match="Name one with --book"):
        daemon.do("capital", 5000)
    daemon.do("capital", 5000, "--book", "a")
    after = daemon.play("2020-01-06", {"name": "new", "capital": 1000}, steady)
    risk = after["books"][0]["risk"]
    assert (risk["halted"], risk["equity"], risk["drawdown"]) == (True, 4700, pytest.approx(0.3))
    assert after["risk"]["drawdown"] == pytest.approx(before["risk"]["drawdown"])
    checked = daemon("check", expect=1).stdout
    assert "new: drawdown: The drawdown reached 30.00%" in checked
    assert "Ready" not in checked
    summary = daemon.report()
    assert (list(summary["books"]), summary["profit"]) == (["new", "b"], -300)
    assert summary["total_return"] == pytest.approx(-0.03)
    daemon.play("2020-01-08", steady)
    assert daemon.report()["halted"] is None
    daemon.play("2020-01-10", {"name": "new"}, steady)
    assert daemon.report()["halted"].startswith("drawdown")


def test_a_waiting_hold_follows_a_new_name_and_forbids_a_deep_cut(tmp_path):
    daemon = Replaying(tmp_path, write_csv(tmp_path / "prices.csv", candles([100] * 9)))
    daemon.play("2020-01-03", {"name": "old", "capital": 1000})
    daemon.do("halt", "--hold", "--book", "old")
    daemon.do("capital", 100)
    risk = daemon.play("2020-01-05", {"name": "new"})["risk"]
    assert (list(risk["switches"]), risk["capital"]) == (["operator-hold"], 1000)
    assert "too large for a capital of 100" in daemon.rows("SELECT reply FROM commands")[-1][0]


def test_the_audit_passes_over_changes_of_strategy(tmp_path):
    daemon = Replaying(tmp_path, write_csv(tmp_path / "prices.csv", random_walk(130)))
    learner = {"strategy": "rrl", "options.lags": 4, "options.iterations": 2}
    daemon.play("2020-03-01", {"strategy": "momentum"})
    daemon.play("2020-03-04", learner)
    daemon.play("2020-05-01", {})
    models = daemon.rows("SELECT model FROM decisions GROUP BY model ORDER BY min(time_ms)")
    assert (models[0], len(models), models[-1]) == (("momentum",), 3, ("buy-and-hold",))
    assert [subject for subject, _ in daemon.changes()] == ["strategy"] * 2
    assert daemon.count("events WHERE kind = 'model-rejected'") == 0
    assert "none differ" in in_process.tillerd("audit", daemon.state)


@pytest.mark.parametrize("amount", ["0", "nan", "inf", "1e16"])
def test_a_capital_that_is_no_sum_of_money_is_refused(amount):
    with pytest.raises(UserError, match="above 0 and at most"):
        in_process.tillerd("capital", amount)


def test_a_live_book_grows_within_the_account_and_check_predicts_a_start(tmp_path, monkeypatch):
    rising = [(100 + step / 1000,) * 4 + (1,) for step in range(9000)]
    with FakeVenue("binanceusdm", rows=rising, history_bars=600, cash=50_000) as fake:
        first = book(fake.market, "buy-and-hold", adopt_position=True)
        daemon, config = Daemon(tmp_path, fake, [first]), tmp_path / "tillerd.toml"
        for name, key in KEYS.items():
            monkeypatch.setenv(name, key)

        def check(**changes):
            config.write_text(configuration(fake, [first | changes], **QUICK))
            return CliRunner().invoke(app, ["check", "--config", str(config)])

        fake.engine.trade_manually(fake.symbol, 10)
        checked = check().stdout
        assert "It adopts the position of 10 BTC" in checked
        assert "nobody would be notified" in checked
        with daemon:
            daemon.wait_for(lambda: fake.engine.position(fake.symbol) > 150)
            refused = daemon.command("capital", "60000")
            assert (refused.returncode, "The account holds" in refused.stderr) == (2, True)
            assert "capital of 40,000 USDT" in daemon.command("capital", "40000").stdout
            daemon.wait_for(lambda: fake.engine.position(fake.symbol) > 350)
            daemon.stop()
        assert "The account holds" in str(check(capital=60_000).exception)
        assert (
            "Ready" in check(name="new", strategy="momentum", options={"window_bars": 300}).stdout
        )
        with daemon:  # it reads more bars than the first strategy had journaled
            daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM decisions WHERE model = 'momentum'"))
            daemon.stop()
        assert "none differ" in in_process.tillerd("audit", daemon.state)
        assert daemon.rows("SELECT * FROM transfers") == []
        assert (
            daemon.rows("SELECT * FROM events WHERE kind = 'switch-on' AND subject != 'stale-bars'")
            == []
        )
        assert daemon.rows("SELECT name FROM books") == [("new",)]

        past, model = write_csv(tmp_path / "past.csv", random_walk(300, 0, 1000)), tmp_path / "old"
        in_process.tillerd("train", past, "--strategy", "rrl", "--set", "lags=4", "--out", model)
        fake.engine.replay(fake.symbol, [(40, 40, 40, 40, 1)] * 9000, fake.start_ms, 1000)
        fake.market.is_open = False  # after the resting stop has sold
        state = daemon.rows("SELECT * FROM state")
        checked = check(name="new", strategy="rrl", model=str(model), any_market=True)
    assert (checked.exit_code, "Ready" in checked.stdout) == (1, False)
    for switch in ("position-mismatch", "drawdown", "old-model", "market-paused"):
        assert f"new: {switch}: " in checked.stdout
    assert daemon.rows("SELECT * FROM state") == state
