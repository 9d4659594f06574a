# Each target makes the environment that it needs. Only Python 3.11 or later is required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint bench

demo: $(VENV)/installed-examples
	$(BIN)/python examples/digits.py

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal

# Every row of the tables that compare the library with JAX, where `test` takes a sample.
test-all: export TINYFN_TEST_ALL = 1
test-all: test

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/compare.py benchmarks/workloads
	$(BIN)/python benchmarks/compare.py benchmarks/kernels
	$(BIN)/python benchmarks/compile_scaling.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/startup.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
