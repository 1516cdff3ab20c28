"""From a target to the next order: the band, the exposure cap and the venue's filters."""

from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal

from adapters.market import ZERO, Costs, Instrument, Quote

ONE = Decimal(1)
TRIM_PAST_CAP = Decimal("1.1")
_TARGET_STEPS = 10**9  # a float's last digits are noise, and slow to make decimal
FEW_LOTS = 10  # fewer steps than this between flat and fully long cannot follow a smooth target


def round_to(value: Decimal, step: Decimal, rounding: str) -> Decimal:
    return (value / step).to_integral_value(rounding) * step


def round_price(price: Decimal, tick: Decimal, *, up: bool) -> Decimal:
    return round_to(price, tick, ROUND_CEILING if up else ROUND_FLOOR)


class Sizer:
    """Quantities are signed. Each method that holds one back adds its reason to `limits`."""

    def __init__(
        self, instrument: Instrument, leverage: Decimal, band: Decimal, collar: Decimal | None
    ) -> None:
        self._instrument = instrument
        self.lot_step = instrument.lot_step
        self._leverage = leverage
        self._band = band
        self._collar = collar
        margin = instrument.margin_rate
        self._cap = min(leverage, ONE / margin) if margin else leverage
        self._trim_past = TRIM_PAST_CAP * self._cap
        self._cap_name = "margin" if self._cap < leverage else "exposure-cap"
        self.costs: Costs = instrument.costs.entries[-1]

    def full_size(self, equity: Decimal, price: Decimal) -> Decimal:
        """Return the quantity for a target of 1, before any rounding or cap."""
        return self._leverage * equity / (price * self._instrument.multiplier)

    def has_drifted(self, held: Decimal, equity: Decimal, price: Decimal) -> bool:
        return abs(held) * price * self._instrument.multiplier > self._trim_past * equity

    def wanted(
        self, target: float, held: Decimal, equity: Decimal, quote: Quote, limits: list[str]
    ) -> Decimal:
        """Return the position to hold. A target of exactly 0 is always followed."""
        instrument = self._instrument
        if target < 0 and instrument.spot_asset:
            limits.append("long-only")
            return ZERO
        if not target or equity <= ZERO:
            return ZERO
        full_size = self.full_size(equity, quote.mark)
        ideal = full_size * round(target * _TARGET_STEPS) / _TARGET_STEPS
        if abs(ideal - held) < self._band * full_size:
            limits.append("band")
            return held
        return round_to(ideal, self.lot_step, ROUND_HALF_EVEN)

    def capped(self, wanted: Decimal, equity: Decimal, quote: Quote, limits: list[str]) -> Decimal:
        """Keep `wanted` within the cap, even after its costs and a fill at the collar."""
        instrument = self._instrument
        size, unit_value = abs(wanted), quote.mark * instrument.multiplier
        touch = (quote.ask if wanted > ZERO else quote.bid) or quote.mark
        worst_price = self.limit_price(wanted, touch) or touch
        slip = abs(worst_price - quote.mark) + self.costs.slippage(size)
        unit_cost = self.costs.fee(ONE, unit_value, ZERO) + slip * instrument.multiplier
        largest = self._cap * max(equity, ZERO) / (unit_value + self._cap * unit_cost)
        if size <= largest:
            return wanted
        limits.append(self._cap_name)
        return round_to(largest, self.lot_step, ROUND_DOWN).copy_sign(wanted)

    def reserved_per_unit(self, ask: Decimal) -> Decimal:
        """Return the cash that a spot purchase ties up: the limit price, and the fee."""
        unit_value = (self.limit_price(ONE, ask) or ask) * self._instrument.multiplier
        return unit_value + self.costs.fee(ONE, unit_value, ZERO)

    def next_quantity(self, held: Decimal, wanted: Decimal, price: Decimal) -> Decimal:
        """Return the next order towards `wanted`, or 0 if the venue would take none so small.

        A reversal closes first, so that the closing order can be reduce-only. `price` is the bid.
        """
        if held * wanted < ZERO and (closing := self.next_quantity(held, ZERO, price)):
            return closing
        instrument = self._instrument
        size = abs(wanted - held)
        if instrument.max_quantity is not None and size > instrument.max_quantity:
            size = instrument.max_quantity
        size = round_to(size, self.lot_step, ROUND_DOWN)
        # Derivatives venues let a position close whatever it is worth; spot leaves dust.
        if instrument.min_notional and (wanted or instrument.spot_asset):
            if wanted < held:  # a venue values an order at its limit, which a sale's collar lowers
                price = self.limit_price(-ONE, price) or price
            if size * price * instrument.multiplier < instrument.min_notional:
                return ZERO
        if size < instrument.min_quantity:
            return ZERO
        return size if wanted > held else -size

    def is_dust(self, held: Decimal, price: Decimal) -> bool:
        return not self.next_quantity(held, ZERO, price)

    def limit_price(self, quantity: Decimal, touch: Decimal) -> Decimal | None:
        """Return the collar around the bid or ask. Paper orders have none."""
        if self._collar is None:
            return None
        if quantity > ZERO:
            return max(
                touch, round_price(touch * (1 + self._collar), self._instrument.tick, up=False)
            )
        return min(touch, round_price(touch * (1 - self._collar), self._instrument.tick, up=True))
