"""`tillerd train`: one model from a file, split by dates."""

from datetime import date

from adapters.files.tape import Tape
from service.errors import UserError
from service.models.windows import History, train_model
from strategies.bundle import Model
from strategies.policy import Progress, Strategy


def train_on(
    tape: Tape,
    strategy: Strategy,
    seed: int,
    progress: Progress,
    *,
    first_day: date | None = None,
    train_until: date | None = None,
    validate_until: date | None = None,
) -> Model:
    """Bars after the last date that is given are never seen, so they stay fit for a test."""
    if not strategy.learns:
        raise UserError(f"{strategy.name} is a fixed rule, with nothing to train. Just replay it.")
    if train_until and validate_until and validate_until <= train_until:
        raise UserError("--validate-until must come after --train-until.")
    tape.require_bars(first_day, train_until or validate_until)
    tape = tape.until(validate_until or train_until)
    start, end = tape.first_on(first_day), len(tape.bars)
    split = len(tape.until(train_until).bars)
    if train_until and validate_until and split == end:
        raise UserError("There are no bars after --train-until and up to --validate-until.")
    if strategy.schedule and first_day is None:
        after_day = int(tape.trading_days[split - 1]) + 1
        window = History(tape.bars, tape.trading_days).window(
            after_day, strategy.schedule.window_days
        )
        start = split - len(window)
    validation_start = split - start if split < end else None
    return train_model(
        strategy, tape.bars[start:], tape.instrument, seed, progress, validation_start
    )
