PYTHON ?= python3
BIN := .venv/bin

.PHONY: install bytecode demo test test-slow lint docs format

install: .venv/.installed

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the package.
bytecode: install
	$(BIN)/python -m compileall -q tunekit tests/support

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/tunekit search quickstart

test: bytecode
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' -n 2 --dist worksteal

test-slow: bytecode
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
