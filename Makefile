PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick pytest lint format

demo: .venv/.installed
	$(BIN)/dvpf demo --overwrite

test: .venv/.installed-dev
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint pytest

quick: .venv/.installed-dev
	$(MAKE) --no-print-directory pytest SELECT='-m "not slow"'

pytest: .venv/.installed-dev
	$(BIN)/python -m compileall -q src  # many tests start Python anew
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -q -rs $(SELECT)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
