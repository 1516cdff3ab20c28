PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint wheel venue faults bench docs

demo: .venv/.installed
	$(BIN)/tillerd demo

test: lint
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A fake exchange on loopback, to rehearse live mode with no account.
venue: .venv/.installed
	$(BIN)/python -m tests.venues

# Seeded schedules of faults against the order path.
faults: .venv/.installed
	$(BIN)/python -m tests.faults

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed
