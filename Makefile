PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test test-slow test-all lint docs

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
	$(BIN)/pytest -m 'not slow'

# These start Ray, MLflow's server, PostgreSQL and Chromium.
test-slow: setup
	$(BIN)/pytest -m slow

test-all: test test-slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the tables at the end of the study file's page from the fields that declare its keys.
docs: setup
	sed -i.old '/^### Top level/,$$d' docs/study-file.md && rm docs/study-file.md.old
	$(BIN)/python -c 'from pbtune.config.schema import reference_tables as t; print(t(), end="")' >> docs/study-file.md
