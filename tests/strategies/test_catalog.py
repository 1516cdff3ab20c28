import json
from pathlib import Path

import pytest

from service.config.field_docs import field_docs
from strategies.catalog import load_strategy, strategy_names
from strategies.errors import StrategyError
from strategies.policy import Schedule


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ppo",), "lstm-ddpg, rrl, momentum, buy-and-hold"),
        (("rrl", "best"), "default, paper"),
        (("rrl", "paper", {"lag": 3}), "no option 'lag'.*lags"),
        (("rrl", "paper", {"lags": 0}), "lags cannot be 0"),
        (("rrl", "paper", {"learning_rate": float("nan")}), "learning_rate cannot be nan"),
        (("lstm-ddpg", "paper", {"reward": "luck"}), "'differential-sharpe' or 'profit'"),
        (("buy-and-hold", "default", {"lags": 3}), "options are: none"),
    ],
)
def test_a_mistake_is_named_with_the_valid_choices(arguments, message):
    with pytest.raises(StrategyError, match=message):
        load_strategy(*arguments)


def test_options_override_the_preset():
    assert load_strategy("rrl").schedule == Schedule(30, 10)
    strategy = load_strategy("rrl", "paper", {"window_days": 60, "lags": "5"})
    assert strategy.schedule == Schedule(60, 10)
    assert (strategy.settings.lags, strategy.settings.objective) == (5, "sortino")


def test_an_installed_package_adds_a_strategy(tmp_path, monkeypatch):
    (tmp_path / "my_rule.py").write_text("def build(preset, options): return preset, options")
    record = tmp_path / "my_rule-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: my-rule\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "[tillerd.strategies]\nmine = my_rule:build\nbroken = my_rule:gone\nrrl = my_rule:build\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    assert strategy_names()[-2:] == ["broken", "mine"]
    assert load_strategy("mine", "paper", {"a": 1}) == ("paper", {"a": 1})
    assert load_strategy("rrl").name == "rrl"
    with pytest.raises(StrategyError, match="cannot be loaded"):
        load_strategy("broken")


@pytest.mark.parametrize("name", ["lstm-ddpg", "rrl"])
def test_the_manual_gives_each_option_as_the_code_has_it(name):
    manual = Path(__file__).parents[2].joinpath("docs/strategies.md").read_text(encoding="utf-8")
    presets = [load_strategy(name, preset).settings for preset in ("default", "paper")]
    meanings = field_docs(type(presets[0]))
    for option in type(presets[0]).model_fields:
        default, paper = (json.dumps(getattr(settings, option)) for settings in presets)
        assert f"| `{option}` | `{default}` | `{paper}` | {meanings[option]}" in manual
