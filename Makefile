PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@

# A study is never overwritten, so a second `make run` finishes the first, or prints its certificate again.
run: setup
	@if [ -d runs/quickstart ]; then $(BIN)/pbtune resume runs/quickstart; \
	else $(BIN)/pbtune run studies/quickstart.yaml; fi

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
