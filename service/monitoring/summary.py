"""A status in words, for `systemctl status` and the daily summary."""

from itertools import groupby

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
    before = {(book.name, book.instrument): book for book in earlier.books}
    lines = [headline(status)]
    lines += [f"{switch}: {reason}" for switch, reason in status.risk.switches.items()]
    for _, group in groupby(status.books, key=lambda book: book.name):
        markets = list(group)
        lines += [
            "",
            *_book_lines(markets, [before.get((x.name, x.instrument), x) for x in markets]),
        ]
    return "\n".join(lines)


def _book_lines(markets: list[BookStatus], earlier: list[BookStatus]) -> list[str]:
    def change(name: str) -> float:
        return float(
            sum(getattr(x, name) for x in markets) - sum(getattr(x, name) for x in earlier)
        )

    book, risk = markets[0], markets[0].risk
    before = earlier[0].risk
    profit = risk.equity - risk.capital - (before.equity - before.capital)
    return [
        f"{book.name} ({book.strategy}, model {book.model.id or 'none'})",
        f"Equity {risk.equity:,.2f} {book.currency}".rstrip()
        + f", {risk.equity / risk.capital - 1:+.2%} on its capital, {_drawdown(risk)}",
        *map(_holding_line, markets),
        f"This period: profit {profit:+,.2f}, "
        f"fills {change('fills'):.0f}, costs {change('fees') + change('slippage'):,.2f}, "
        f"errors {change('errors'):.0f}",
        *(f"{switch}: {reason}" for switch, reason in risk.switches.items()),
    ]


def _holding_line(book: BookStatus) -> str:
    target = "none" if book.target is None else f"{book.target:+.2f}"
    held = f"{book.position:+g} {'contracts of ' * bool(book.contract_size)}{book.symbol}"
    return f"Holds {held}, exposure {book.exposure:+.2f}, target {target}"


def _drawdown(risk: RiskStatus) -> str:
    limit = "no limit" if risk.drawdown_limit is None else f"limit {risk.drawdown_limit * 100:g}%"
    return f"drawdown {risk.drawdown:.1%} ({limit})"
