"""`tillerd train`: one model from the bars of one market or many, split by dates."""

from collections.abc import Sequence
from datetime import date

from adapters.files.tape import Tape
from service.errors import UserError
from service.models.windows import History, MarketWindow, train_model
from strategies.bundle import Model
from strategies.policy import Progress, Strategy


def train_on(
    tapes: Tape | Sequence[Tape],
    strategy: Strategy,
    seed: int,
    progress: Progress,
    *,
    first_day: date | None = None,
    train_until: date | None = None,
    validate_until: date | None = None,
) -> Model:
    """Bars after the last date that is given are never seen, so they stay fit for a test.

    Several markets train one model together.
    """
    tapes = [tapes] if isinstance(tapes, Tape) else tapes
    if not strategy.learns:
        raise UserError(f"{strategy.name} is a fixed rule, with nothing to train. Just replay it.")
    if train_until and validate_until and validate_until <= train_until:
        raise UserError("--validate-until must come after --train-until.")
    last_day = train_until or validate_until
    if all(tape.first_on(first_day) >= len(tape.until(last_day).bars) for tape in tapes):
        tapes[0].require_bars(first_day, last_day)
    schedule = strategy.schedule if len(tapes) == 1 and first_day is None else None
    windows = []
    for whole in tapes:
        tape = whole.until(validate_until or train_until)
        start, split = tape.first_on(first_day), len(tape.until(train_until).bars)
        if schedule:
            history, after_day = (
                History(tape.bars, tape.trading_days),
                tape.trading_days[split - 1] + 1,
            )
            start = split - len(history.window(int(after_day), schedule.window_days))
        validation_start = max(split - start, 0) if split < len(tape.bars) else None
        windows.append(MarketWindow(tape.bars[start:], tape.instrument, validation_start))
    if train_until and validate_until and all(each.validation_start is None for each in windows):
        raise UserError("There are no bars after --train-until and up to --validate-until.")
    return train_model(strategy, windows, seed, progress, pooled=len(tapes) > 1)
