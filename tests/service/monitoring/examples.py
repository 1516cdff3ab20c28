"""A status in which every field has a value."""

from service.status import BookStatus, ModelStatus, RiskStatus, Status

RISK = RiskStatus(
    equity=1_050_000.0,
    capital=1_000_000.0,
    drawdown=0.04,
    drawdown_limit=0.2,
    daily_loss=0.01,
    daily_loss_limit=0.05,
    switches={},
    halted=False,
)
MODEL = ModelStatus(
    id="3f2a",
    age_s=3600.0,
    age_limit_s=86_400.0,
    retraining=False,
    retrains={"promoted": 2},
    last_retrain_s=1.5,
    input_drift=1.1,
    expected_turnover=0.1,
    realised_turnover=0.12,
)
BOOK = BookStatus(
    name="BTC/USDT",
    instrument="BTC/USDT",
    symbol="BTC/USDT",
    strategy="rrl",
    currency="USDT",
    interval_s=300.0,
    risk=RISK,
    model=MODEL,
    target=0.5,
    exposure=0.48,
    position=10.0,
    dust=0.0,
    price=50_400.0,
    stop_price=40_000.0,
    market_open=True,
    last_bar_ms=1_700_000_000_000,
    bar_age_s=12.0,
    bars_overdue=0.04,
    decisions=7,
    orders={"filled": 3},
    unknown_orders=0,
    fills=3,
    fees=250.0,
    slippage=40.0,
    expected_slippage=35.0,
    funding=-2.0,
    traded_value=500_000.0,
    errors=0,
    calendar_days_left=300,
)
STATUS = Status("desk", "paper", "binance", 1_700_000_312_000, True, RISK, books=[BOOK])
