PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: test test-full lint demo

test: lint
	$(BIN)/pytest -m "not slow"

test-full: lint
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: $(INSTALLED)
	$(BIN)/scanbridge demo heart --out demo/heart

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
