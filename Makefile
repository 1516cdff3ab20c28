# The first Python on the path that is 3.11 or later. `make PYTHON=...` chooses another.
PYTHON ?= $(or $(shell for python in python3 $(addprefix python3.,11 12 13 14 15) python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done),$(error tillerd needs Python 3.11 or later on the path))
BIN := .venv/bin
CPU_TORCH := $(if $(TORCH_INDEX_URL),deploy/install-torch.sh $(BIN)/pip &&)
INSTALL := $(CPU_TORCH) $(BIN)/pip install --quiet --constraint constraints.txt
PEER_PINS := $(wildcard benchmarks/peers/*.txt)

.PHONY: demo test lint venue faults goals bench docs

demo: .venv/.installed
	$(BIN)/tillerd demo

# One worker more than there are cores, since many tests wait on a daemon.
test: lint
	$(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --dist worksteal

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

# The goals for speed. `make goals RELEASED=path/to/tillerd` also compares an earlier release.
goals: .venv/.installed-dev .venv-peers/vectorbt/.installed .venv-peers/nautilus/.installed
	$(BIN)/python -m benchmarks.goals $(if $(RELEASED),--released $(RELEASED))

bench: .venv/.installed-dev $(PEER_PINS:benchmarks/peers/%.txt=.venv-peers/%/.installed)
	$(BIN)/python -m benchmarks

# The two references that are made from the code.
docs: .venv/.installed
	$(BIN)/python -m docs.generators.settings > docs/settings.md
	$(BIN)/python -m docs.generators.metrics > docs/metrics.md

# Each peer gets an environment of its own, since their pins clash.
.venv-peers/%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed
