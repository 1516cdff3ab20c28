"""The replay on backtrader: preloaded, vectorised, and without its observers."""

import backtrader
import rule


class Momentum(backtrader.Strategy):
    def __init__(self):
        self.targets = rule.targets(self.data.p.dataname)
        self.fills = []

    def start(self):
        self.started_s = rule.now_s()  # the bars are loaded by now

    def next(self):
        target, equity = self.targets[len(self) - 1], self.broker.getvalue()
        for quantity in rule.quantities(target, self.position.size, equity, self.data.close[0]):
            (self.buy if quantity > 0 else self.sell)(size=abs(quantity))

    def notify_order(self, order):
        if order.status == order.Completed:
            self.fills.append((len(self) - 2, order.executed.size))


def main():
    cerebro = backtrader.Cerebro(stdstats=False, preload=True, runonce=True)
    bars = rule.read_bars()
    columns = {"open": 1, "high": 2, "low": 3, "close": 4, "volume": 5, "openinterest": -1}
    cerebro.adddata(backtrader.feeds.PandasDirectData(dataname=bars, **columns))
    cerebro.broker = backtrader.brokers.BackBroker(cash=rule.CAPITAL, checksubmit=False)
    cerebro.broker.setcommission(commission=rule.FEE_RATE)
    cerebro.addstrategy(Momentum)
    (strategy,) = cerebro.run()
    rule.hand_back(rule.now_s() - strategy.started_s, strategy.fills)


if __name__ == "__main__":
    main()
