"""A status in words, for `systemctl status` and the daily summary."""

from service.status import BookStatus, RiskStatus, Status


def headline(status: Status) -> str:
    risks = [status.risk, *(book.risk for book in status.books)]
    switches = sorted({switch for risk in risks for switch in risk.switches})
    state = "trading" if status.ready else "starting"
    if any(risk.halted for risk in risks):
        state = "HALTED"
    if switches:
        state += f" ({', '.join(switches)})"
    return f"{status.mode}: {state}, equity {status.risk.equity:,.2f}, {_drawdown(status.risk)}"


def summary(status: Status, earlier: Status) -> str:
    """Describe every book, and what has changed since `earlier`."""
    before = {book.name: book for book in earlier.books}
    lines = [headline(status)]
    lines += [f"{switch}: {reason}" for switch, reason in status.risk.switches.items()]
    for book in status.books:
        lines += ["", *_book_lines(book, before.get(book.name, book))]
    return "\n".join(lines)


def _book_lines(book: BookStatus, earlier: BookStatus) -> list[str]:
    risk = book.risk
    target = "none" if book.target is None else f"{book.target:+.2f}"
    costs = book.fees + book.slippage - earlier.fees - earlier.slippage
    return [
        f"{book.name} ({book.strategy}, model {book.model.id or 'none'})",
        f"Equity {risk.equity:,.2f} {book.currency}".rstrip()
        + f", {risk.equity / risk.capital - 1:+.2%} in all, {_drawdown(risk)}",
        f"Holds {book.position:+g} {book.symbol}, exposure {book.exposure:+.2f}, target {target}",
        f"This period: profit {risk.equity - earlier.risk.equity:+,.2f}, "
        f"fills {book.fills - earlier.fills}, costs {costs:,.2f}, "
        f"errors {book.errors - earlier.errors}",
        *(f"{switch}: {reason}" for switch, reason in risk.switches.items()),
    ]


def _drawdown(risk: RiskStatus) -> str:
    limit = "no limit" if risk.drawdown_limit is None else f"limit {risk.drawdown_limit:.1%}"
    return f"drawdown {risk.drawdown:.1%} ({limit})"
