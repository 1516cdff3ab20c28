"""The replay on NautilusTrader: its low-level engine, with no logs, risk checks or analysis."""

from decimal import Decimal

import rule
from nautilus_trader.backtest.engine import BacktestEngine
from nautilus_trader.config import BacktestEngineConfig, LoggingConfig, RiskEngineConfig
from nautilus_trader.model import BarType, InstrumentId, Money, Price, Quantity
from nautilus_trader.model.currencies import BTC, USDT
from nautilus_trader.model.enums import AccountType, OmsType, OrderSide
from nautilus_trader.model.instruments import CryptoPerpetual
from nautilus_trader.persistence.wranglers import BarDataWrangler
from nautilus_trader.trading import Strategy

ID = InstrumentId.from_str("BTCUSDT.SIM")
BAR_TYPE = BarType.from_str(f"{ID}-1-MINUTE-LAST-EXTERNAL")
INSTRUMENT = CryptoPerpetual(
    instrument_id=ID,
    raw_symbol=ID.symbol,
    base_currency=BTC,
    quote_currency=USDT,
    settlement_currency=USDT,
    is_inverse=False,
    price_precision=2,
    size_precision=8,
    price_increment=Price.from_str("0.01"),
    size_increment=Quantity.from_str("0.00000001"),
    taker_fee=Decimal(str(rule.FEE_RATE)),
    ts_event=0,
    ts_init=0,
)


class Momentum(Strategy):
    """It counts its own cash from the fills, which is quicker than asking the portfolio."""

    def __init__(self, targets):
        super().__init__()
        self.targets, self.index, self.fills = targets, -1, []
        self.cash, self.held = rule.CAPITAL, 0.0

    def on_start(self):
        self.subscribe_bars(BAR_TYPE)

    def on_bar(self, bar):
        self.index += 1
        price = bar.close.as_double()
        equity = self.cash + self.held * price
        for quantity in rule.quantities(self.targets[self.index], self.held, equity, price):
            side = OrderSide.BUY if quantity > 0 else OrderSide.SELL
            self.submit_order(self.order_factory.market(ID, side, Quantity(abs(quantity), 8)))

    def on_order_filled(self, fill):
        quantity = fill.last_qty.as_double() * (1 if fill.is_buy else -1)
        self.held = round(self.held + quantity, 8)
        self.cash -= quantity * fill.last_px.as_double() + fill.commission.as_double()
        self.fills.append((self.index, quantity))


def main():
    config = BacktestEngineConfig(
        logging=LoggingConfig(bypass_logging=True),
        risk_engine=RiskEngineConfig(bypass=True),
        run_analysis=False,
    )
    engine = BacktestEngine(config)
    engine.add_venue(
        ID.venue,
        OmsType.NETTING,
        AccountType.MARGIN,
        [Money(rule.CAPITAL, USDT)],
        base_currency=USDT,
    )
    engine.add_instrument(INSTRUMENT)
    bars = rule.read_bars()
    engine.add_data(BarDataWrangler(BAR_TYPE, INSTRUMENT).process(bars))
    strategy = Momentum(rule.targets(bars))
    engine.add_strategy(strategy)
    started_s = rule.now_s()
    engine.run()
    rule.hand_back(rule.now_s() - started_s, strategy.fills)


if __name__ == "__main__":
    main()
