import empyrical
import numpy as np
import pytest

from strategies.evaluation.performance import Curve, days_a_year


def weekdays(count):
    return np.busday_offset("2020-01-06", np.arange(count)).astype(np.int64)


@pytest.mark.parametrize("seed", range(10))
def test_figures_agree_with_empyrical(seed):
    returns = 0.01 * np.random.default_rng(seed).standard_t(4, 700)
    curve = Curve(1e6, 1e6 * np.cumprod([1, *(1 + returns)]), weekdays(701))
    year = {"annualization": curve.days_a_year}

    assert vars(curve.performance()) == pytest.approx(
        {
            "total_return": empyrical.cum_returns_final(returns),
            "annual_return": empyrical.annual_return(returns, **year),
            "volatility": empyrical.annual_volatility(returns, **year),
            "sharpe": empyrical.sharpe_ratio(returns, **year),
            "sortino": empyrical.sortino_ratio(returns, **year),
            "max_drawdown": -empyrical.max_drawdown(returns),
        },
        rel=1e-9,
    )


def test_returns_are_daily_while_the_drawdown_sees_every_close():
    curve = Curve(100.0, np.array([100, 80, 110, 120, 99.0]), np.array([1, 1, 1, 2, 2]))

    assert curve.daily_returns == pytest.approx([0.1, -0.1])
    assert curve.performance().max_drawdown == pytest.approx(0.2)


def test_the_capital_is_the_first_peak_and_the_first_cost_counts():
    curve = Curve(100.0, np.array([90, 95.0]), np.array([1, 2]))

    assert curve.performance().max_drawdown == pytest.approx(0.1)
    assert curve.daily_returns == pytest.approx([-0.05])


def test_returns_on_fixed_capital_add_up():
    curve = Curve(100.0, np.array([100, 150, 200.0]), np.arange(3), fixed_capital=True)

    assert curve.daily_returns == pytest.approx([0.5, 0.5])
    assert curve.tracing(curve.days, 2 * curve.daily_returns).profit == 200


def test_scattered_days_keep_the_year_of_the_whole():
    curve = Curve(100.0, np.linspace(100, 200, 1000), np.arange(1000))

    assert curve.on(curve.days % 100 < 10).days_a_year == 365


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (weekdays(5), 252),
        (weekdays(1), 252),
        (weekdays(2000), 261),
        (np.arange(30), 365),
        (np.arange(2000), 365),
        (np.arange(20) * 7, 52),
    ],
)
def test_a_year_has_the_trading_days_of_the_data(days, expected):
    assert days_a_year(days) == expected


def test_a_stray_saturday_does_not_lengthen_the_year():
    days = np.arange(4, 4 + 140)  # from a Monday
    weekdays = (days - 4) % 7
    assert days_a_year(days[(weekdays < 5) | (days == 9)]) == 252
    assert days_a_year(days[weekdays < 6]) == 313
