"""pysystemtrade's folder of futures as three files: daily prices, contracts and exchange rates."""

from pathlib import Path

import polars as pl

from adapters.errors import InputError
from adapters.support.disk import replacing

PRICES_NAME = "futures_daily.parquet"
CONTRACTS_NAME = "futures_contracts.csv"
FX_NAME = "fx_daily.csv"

_ASSET_CLASSES = {
    "Ags": "agriculture",
    "FX": "currency",
    "OilGas": "energy",
    "STIR": "bond",
    "Vol": "volatility",
}
_COST_DAYS = 250  # costs are stated in points, and are turned into a rate at the latest prices


def import_folder(folder: Path, out: Path, *, overwrite: bool = False) -> list[str]:
    """Write the three files, and return a sentence for each and for what was left out."""
    folder = _data_folder(folder)
    paths = [out / name for name in (PRICES_NAME, CONTRACTS_NAME, FX_NAME)]
    if not overwrite and (taken := [path for path in paths if path.exists()]):
        raise InputError(f"{taken[0]} exists. Choose another --out, or add --overwrite.")
    config = _read(folder / "csvconfig/instrumentconfig.csv").join(
        _read(folder / "csvconfig/spreadcosts.csv"), "Instrument"
    )
    fx = _exchange_rates(folder / "fx_prices_csv")
    currencies = ["USD", *(pair[:3] for pair in fx.columns[1:])]
    usable = set(config.filter(pl.col("Currency").is_in(currencies))["Instrument"])
    markets, said = [], []
    for path in sorted((folder / "multiple_prices_csv").glob("*.csv")):
        adjusted = folder / "adjusted_prices_csv" / path.name
        if path.stem not in usable or not adjusted.exists():
            said.append(f"Left out {path.stem}: it has no adjusted prices, costs or exchange rate.")
        elif (rows := _market(path, adjusted)) is None:
            said.append(f"Left out {path.stem}: its prices are not all positive.")
        else:
            markets.append(rows)
    if not markets:
        raise InputError(f"{folder} has no market with prices, costs and an exchange rate.")
    prices = pl.concat(markets)
    _write(dict(zip(paths, (prices, _contracts(config, prices), fx), strict=True)))
    return [*said, f"Wrote {len(markets)} markets to {', '.join(map(str, paths))}."]


def _data_folder(folder: Path) -> Path:
    for each in (folder, folder / "futures", folder / "data/futures"):
        if (each / "multiple_prices_csv").is_dir():
            return each
    raise InputError(f"{folder} has no multiple_prices_csv. Name pysystemtrade's data/futures.")


def _read(path: Path) -> pl.DataFrame:
    try:
        return pl.read_csv(path, infer_schema=False, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}.") from None


def _dated(path: Path, *numbers: str) -> pl.DataFrame:
    """Return the rows that have the first of those numbers, in order of time."""
    time = pl.col("DATETIME").str.to_datetime(time_unit="ms")
    try:
        rows = _read(path).select(pl.col(*numbers).cast(pl.Float64), time=time)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is not laid out as pysystemtrade writes it: {cause}.") from None
    return rows.drop_nulls([numbers[0], "time"]).sort("time", maintain_order=True)


def _daily(rows: pl.DataFrame) -> pl.DataFrame:
    dated = rows.with_columns(date=pl.col("time").dt.date())
    return dated.unique("date", keep="last", maintain_order=True)


def _months(contract: str) -> pl.Expr:
    return pl.col(contract) // 10_000 * 12 + pl.col(contract) // 100 % 100


def _market(multiple: Path, adjusted: Path) -> pl.DataFrame | None:
    """Its adjusted prices are joined by difference, so their changes are the profit in points."""
    price, rows = (
        pl.col("PRICE"),
        _dated(multiple, "PRICE", "PRICE_CONTRACT", "CARRY", "CARRY_CONTRACT"),
    )
    years = (_months("CARRY_CONTRACT") - _months("PRICE_CONTRACT")) / 12
    carry = (price - pl.col("CARRY")) / price / pl.when(years != 0).then(years)
    rows = rows.with_columns(carry=carry.forward_fill().over(pl.col("time").dt.date()))
    rows = _daily(rows.join(_dated(adjusted, "price"), "time", maintain_order="left"))
    growth = (1 + pl.col("price").diff() / price.shift()).fill_null(1)
    rows = rows.filter(pl.col("date").dt.weekday() <= 5).select(
        market=pl.lit(multiple.stem),
        date="date",
        close=price.first() * growth.cum_prod(),
        unadjusted_close=price,
        contract=(pl.col("PRICE_CONTRACT") // 100).cast(pl.Int64),
        carry=pl.col("carry").round(5),
    )
    is_sound = len(rows) and (rows["close"] > 0).all() and (rows["unadjusted_close"] > 0).all()
    return rows if is_sound else None


def _contracts(config: pl.DataFrame, prices: pl.DataFrame) -> pl.DataFrame:
    latest = prices.group_by("market").agg(price=pl.col("unadjusted_close").tail(_COST_DAYS).mean())
    size, spread, per_lot, rate = (
        pl.col(name).cast(pl.Float64)
        for name in ("Pointsize", "SpreadCost", "PerBlock", "Percentage")
    )
    # The broker charges the larger of its fee for each lot and its rate.
    cost = spread / pl.col("price") + pl.max_horizontal(per_lot / size / pl.col("price"), rate)
    rows = latest.join(config, left_on="market", right_on="Instrument").sort("market")
    return rows.select(
        "market",
        asset_class=pl.col("AssetClass").replace(_ASSET_CLASSES).str.to_lowercase(),
        currency="Currency",
        multiplier=size,
        cost_bps=(cost * 10_000).round(2),
    )


def _exchange_rates(folder: Path) -> pl.DataFrame:
    """A rate is carried forward, and never back: a pair's cells are empty before it begins."""
    pairs = [
        _daily(_dated(path, "PRICE")).select("date", pl.col("PRICE").alias(path.stem))
        for path in sorted(folder.glob("???USD.csv"))
    ]
    empty = pl.DataFrame(schema={"date": pl.Date})
    return pl.concat([empty, *pairs], how="align").fill_null(strategy="forward")


def _write(tables: dict[Path, pl.DataFrame]) -> None:
    for path, table in tables.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                table.write_parquet(draft) if path.suffix == ".parquet" else table.write_csv(draft)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Check --out.") from None
