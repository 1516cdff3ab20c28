"""The fake gateway's market data: quotes, and history with IB's pacing rules."""

from tests.venues import ibkr_wire as wire

_SIZES_MS = {"1 min": 60_000, "5 mins": 300_000, "15 mins": 900_000}
_UNITS_MS = {"S": 1_000, "D": 86_400_000}
_BID, _ASK, _LAST, _LAST_TIME = 1, 2, 4, 45


class MarketData:
    def __init__(self, engine, is_open):
        self.engine, self.is_open = engine, is_open
        self.kind = 1  # 3 is delayed data
        self.empty_sides = set()  # of "bid" and "ask", as at a locked limit
        self.silent = False
        self.frozen = False  # the gateway repeats the last prices that reached it, as live ones
        self._last_ticks = {}
        self.history_lag_ms = 0
        self.requests, self.pacing_violations = [], []

    def ticks(self, request_id, listing):
        if self.silent:
            return []
        if not (self.frozen and listing.id in self._last_ticks):
            self._last_ticks[listing.id] = (
                self.engine.quote(listing.market.symbol),
                self.engine.now_ms,
            )
        (mark, bid, ask), traded_ms = self._last_ticks[listing.id]
        empty = self.empty_sides if self.is_open(self.engine.now_ms) else {"bid", "ask"}
        bid, ask = (
            (-1, 0) if side in empty else (price, 5) for side, price in (("bid", bid), ("ask", ask))
        )
        prices = (_BID, *bid), (_ASK, *ask), (_LAST, mark, 1)
        head = [58, 1, request_id, self.kind], [46, 6, request_id, _LAST_TIME, traded_ms // 1000]
        return [*head, *([1, 6, request_id, *price, 0] for price in prices)]

    def history(self, request_id, listing, end, size, duration):
        symbol, now_ms = listing.market.symbol, self.engine.advance()
        if self._breaks_pacing(now_ms, (symbol, end, size, duration)):
            self.pacing_violations.append((now_ms, symbol, end))
            return _history_error(request_id, "Historical data request pacing violation")
        count, unit = duration.split()
        end_ms = wire.read_time_ms(end)
        first_ms = end_ms - int(count) * _UNITS_MS[unit]
        known_ms, size_ms = now_ms - self.history_lag_ms, _SIZES_MS[size]
        opens = range(first_ms + -first_ms % size_ms, min(end_ms, known_ms + 1), size_ms)
        tape = self.engine.tapes[symbol]
        candles = [tape.candle(ms, size_ms, known_ms) for ms in opens if self.is_open(ms)]
        if not any(candles):
            return _history_error(request_id, f"HMDS query returned no data: {symbol}@HKFE Trades")
        return wire.historical_data(request_id, filter(None, candles))

    def _breaks_pacing(self, now_ms, request):
        def within(span_ms):
            return [sent for sent_ms, sent in self.requests[-60:] if now_ms - sent_ms < span_ms]

        broken = request in within(15_000) or len(within(2_000)) >= 5 or len(within(600_000)) >= 60
        self.requests.append((now_ms, request))
        return broken


def _history_error(request_id, text):
    return wire.error(request_id, 162, f"Historical Market Data Service error message:{text}")
