"""Crypto exchanges through ccxt: bars from any, live orders on Binance, Bybit and OKX."""
