from decimal import Decimal

import pytest

from service.config.loading import load_settings
from service.config.state_folder import state_folder
from service.errors import UserError
from tests.service.support import random_walk, tillerd, write_csv

BOOK = '[[books]]\nstrategy = "rrl"\ninstrument = "BTC/USDT"\ninterval = "5m"\n'
PAPER = f'venue.name = "okx"\n{BOOK}'


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "tillerd.toml").write_text(text)
        return tmp_path / "tillerd.toml"

    return write


def test_init_writes_a_paper_configuration_and_never_over_another(tmp_path):
    tillerd("init", cwd=tmp_path)
    settings = load_settings(tmp_path / "tillerd.toml")
    assert (settings.mode, settings.metrics.host) == ("paper", "127.0.0.1")
    assert "exists" in tillerd("init", cwd=tmp_path, expect=2).stderr


def test_init_refuses_a_file_that_is_not_there(tmp_path):
    assert "no typo.csv" in tillerd("init", "--file", "typo.csv", cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_init_with_a_file_passes_check_whatever_the_file_is_called(tmp_path):
    prices = write_csv(tmp_path / 'my "沪深" $prices\\.csv', random_walk(50))
    tillerd("init", "--file", prices, cwd=tmp_path)
    assert "Ready to run in replay mode" in tillerd("check", cwd=tmp_path).stdout
    assert not (tmp_path / "tillerd-state").exists()


def test_variables_and_secret_files_override_the_file(config, tmp_path, monkeypatch):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "TILLERD_VENUE__SECRET").write_text("from-a-file\n")
    monkeypatch.setenv("TILLERD_SECRETS_DIR", str(tmp_path / "secrets"))
    monkeypatch.setenv("TILLERD_VENUE__API_KEY", "12345")
    monkeypatch.setenv("TILLERD_RISK__MAX_DRAWDOWN", "0.1")
    settings = load_settings(config(f"risk.max_drawdown = 0.3\nrisk.stale_bars = 5\n{PAPER}"))
    assert (settings.risk.max_drawdown, settings.risk.stale_bars) == (Decimal("0.1"), 5)
    assert settings.secrets() == ["12345", "from-a-file"]
    assert "from-a-file" not in repr(settings)


def test_paths_count_from_the_file_and_halt_finds_the_same_state(config, tmp_path):
    path = config(f'\ufeffstate_dir = "here"\n{PAPER}model = "m"\n')
    settings = load_settings(path)
    assert settings.state_dir == state_folder(path) == tmp_path / "here"
    assert settings.books[0].model == tmp_path / "m"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"risk.max_drawdwn = 0.1\n{PAPER}", "Did you mean `max_drawdown`"),
        (f"{PAPER}captal = 5", r"`books\[1\].captal` is no setting. Did you mean `capital`"),
        (f"{PAPER}read.zoen = 'UTC'", "read.zoen` is no setting"),
        (f"_env_file = 'x'\n{PAPER}", "`_env_file` is no setting"),
        (f"risk.max_drawdown = 20\n{PAPER}", "less than 1"),
        (f'mode = "live"\n{PAPER}', "needs `capital`"),
        (f'mode = "live"\nrisk.kill_switches = false\n{PAPER}capital = 1', "needs its kill"),
        (PAPER + BOOK, "a `name` of its own"),
        (BOOK, r"needs `name` under \[venue\]"),
        ("mode = ", "not valid TOML"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("#" * 2**21, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_configuration_is_refused_by_name(config, text, message):
    with pytest.raises(UserError, match=message):
        load_settings(config(text))


@pytest.mark.parametrize("key", ["venue.secret", "venue.API_KEY", "mqtt.password", "notify.urls"])
def test_a_secret_in_the_file_is_refused_and_not_repeated(config, key):
    with pytest.raises(UserError, match="holds a secret") as refusal:
        load_settings(config(f'{key} = "hunter2"\n{PAPER}'))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("variable", ["TILLERD_RISK_MAX_DRAWDOWN", "TILLERD_RISK__MAX_DRAWDWN"])
def test_a_misspelt_variable_is_refused(config, monkeypatch, variable):
    monkeypatch.setenv(variable, "0.1")
    with pytest.raises(UserError, match="no setting"):
        load_settings(config(PAPER))
