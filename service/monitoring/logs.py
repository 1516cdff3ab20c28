"""One log for tillerd and its libraries: JSON under a supervisor, readable in a terminal."""

import json
import logging
import sys
from collections.abc import Sequence
from types import TracebackType
from urllib.parse import quote, quote_plus

import structlog
from structlog.typing import Processor

from adapters.times.wall_clock import iso_time
from service.config.schema import LogSettings
from service.events import Event, EventKind

REDACTED = "[redacted]"
_SHORTEST_SECRET_PART = 8
_LEVELS = {
    EventKind.SWITCH_ON: logging.WARNING,
    EventKind.MODEL_REJECTED: logging.WARNING,
    EventKind.RETRAIN_LATE: logging.WARNING,
    EventKind.ORDER_REFUSED: logging.WARNING,
    EventKind.ORPHAN_CANCELLED: logging.WARNING,
    EventKind.NOTICE: logging.WARNING,
    EventKind.RETRAIN_FAILED: logging.ERROR,
    EventKind.ORDER_UNKNOWN: logging.ERROR,
    EventKind.FAULT: logging.ERROR,
}
_OUR_LOGGERS = ("tillerd", "service", "adapters", "strategies")

_log = structlog.stdlib.get_logger("tillerd")


def configure_logging(settings: LogSettings, secrets: Sequence[str] = ()) -> None:
    """Send every log record, warning and uncaught exception to standard error, less `secrets`."""
    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *stamps,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_ScrubbingFormatter(settings, stamps, secrets))
    # Libraries stay at warnings whatever the level: below that they print signed requests.
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = _log_crash


def log_event(event: Event) -> None:
    fields = {"book": event.book, "subject": event.subject, "detail": event.detail}
    fields = {key: value for key, value in fields.items() if value}
    level = _LEVELS.get(event.kind, logging.INFO)
    _log.log(
        level,
        event.kind.value,
        **{"time": iso_time(event.time_ms), **fields, **(event.values or {})},
    )


class _ScrubbingFormatter(structlog.stdlib.ProcessorFormatter):
    """Scrubs the finished line, so that nothing escapes inside a traceback or a nested value."""

    def __init__(
        self, settings: LogSettings, stamps: list[Processor], secrets: Sequence[str]
    ) -> None:
        processors = [self.remove_processors_meta, *_renderers(settings)]
        super().__init__(processors=processors, foreign_pre_chain=stamps)
        self._spellings = _spellings(secrets)

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        for spelling in self._spellings:
            line = line.replace(spelling, REDACTED)
        return line


def _renderers(settings: LogSettings) -> list[Processor]:
    terminal = sys.stderr.isatty()
    if settings.format == "json" or (settings.format == "auto" and not terminal):
        return [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    # Plain tracebacks, as the rich ones show local variables. Reprs keep control characters inert.
    console = structlog.dev.ConsoleRenderer(
        colors=terminal,
        exception_formatter=structlog.dev.plain_traceback,
        repr_native_str=True,
        sort_keys=False,
        pad_event_to=16,
    )
    return [console]


def _spellings(secrets: Sequence[str]) -> list[str]:
    """Return each secret as a URL, a repr or JSON would write it, the longest first."""
    parts = {part for whole in secrets for part in whole.split()}
    found = {*secrets, *(part for part in parts if len(part) >= _SHORTEST_SECRET_PART)}
    found |= {spell(text) for text in found for spell in (quote, quote_plus)}
    found |= {repr(text)[1:-1] for text in found}
    found |= {json.dumps(text)[1:-1] for text in found}
    return sorted(found - {""}, key=len, reverse=True)


def _log_crash(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    _log.critical("crashed", exc_info=(kind, error, traceback))
