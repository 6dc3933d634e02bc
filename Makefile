PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint test-live bench pin

run: .venv/.installed
	@$(BIN)/hotbed demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 5 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-live: .venv/.installed-dev
	scripts/live.sh $(ONLY)

bench: .venv/.installed-dev
	$(BIN)/python -m scripts.bench $(if $(BASELINE),--baseline '$(BASELINE)') $(CASES)

# The virtualenv's versions of what the project needs, and not of whatever else was installed there.
pin: .venv/.installed-dev
	$(BIN)/python -m scripts.pin

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Hotbed needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed
