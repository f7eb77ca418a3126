PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: test test-full test-gpu lint demo

# The tests' networks are tiny, so two processes with one thread each are faster than one with two.
# They expect the CPU's preset and numbers, so a GPU is hidden from them.
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test: lint
	$(PYTEST) -m "not slow"

test-full: lint
	$(PYTEST)

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest -q tests/platforms/test_replay.py
	$(BIN)/python tools/gpu_check.py $(DEVICE)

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
