"""A model's card, as data and as lines to read."""

from collections.abc import Mapping
from typing import Any

from adapters.times.hours import DAY_MS
from adapters.times.intervals import format_interval
from adapters.times.wall_clock import iso_time
from service.config.recording import shown
from strategies.bundle import Model
from strategies.catalog import load_strategy
from strategies.signals import policy_note

_NAMES_SHOWN = 12


def model_card(model: Model) -> dict[str, Any]:
    """Return the card's own fields, with its id, its times in words and the policy's note."""
    card = model.card
    # Only RRL has a note, and looking at a bundle must never run whatever code its card names.
    note = policy_note(load_strategy("rrl").policy(model)) if card.strategy == "rrl" else None

    def moment(time_ms: int) -> str:
        """A daily bar begins at midnight in its own zone, which is within half a day of UTC's."""
        is_daily = card.interval_ms >= DAY_MS
        return iso_time(time_ms + DAY_MS // 2)[:10] if is_daily else iso_time(time_ms)

    return {
        "id": model.id,
        "note": note,
        "interval": format_interval(card.interval_ms),
        "first_time": moment(card.first_time_ms),
        "last_trained": moment(card.last_trained_ms),
        "last_seen": moment(card.last_seen_ms),
        "weights": sum(part.size for part in model.weights.values()),
        **card.model_dump(mode="json"),
    }


def card_lines(card: Mapping[str, Any]) -> list[str]:
    figures = ", ".join(f"{key} {value:.4g}" for key, value in card["validation"].items())
    rows = {
        "markets": ", ".join(card["markets"]) or "not recorded",
        "trained on": "{interval} bars from {first_time} to {last_trained}".format_map(card),
        "last seen": f"{card['last_seen']}; only later bars are out of sample",
        "validation": figures or "no bars were held out",
        "inputs": _in_short(card["features"]) or "not recorded",
        "turnover": f"its target moved by {card['turnover']:.3g} a bar in training",
        "weights": f"{card['weights']:,}",
        "settings": ", ".join(f"{key}={shown(x)}" for key, x in card["settings"].items()),
        "data": f"SHA-256 {card['data_sha256']}",
        "note": card["note"],
    }
    title = f"Model {card['id']}: {card['strategy']}, preset {card['preset']}, seed {card['seed']}"
    return [title, *(f"  {label:<11} {text}" for label, text in rows.items() if text)]


def _in_short(names: list[str]) -> str:
    return ", ".join(names if len(names) <= _NAMES_SHOWN else [*names[:3], "...", names[-1]])
