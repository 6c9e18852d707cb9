PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= .venv-oldest
TESTS ?= -m 'not slow'

.PHONY: setup run test test-slow test-all setup-oldest test-oldest test-image lint docs

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# A study is never overwritten, so a second `make run` finishes the first, or prints its certificate again.
run: setup
	$(BIN)/pbtune run studies/quickstart.yaml --unseal --resume

test: setup
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile

# These start Ray, MLflow's server, PostgreSQL, S3, SLURM and Chromium. SLOW may select some.
test-slow: setup
	$(BIN)/pytest -m slow $(SLOW)

test-all: test test-slow

setup-oldest: $(OLDEST)/installed

$(OLDEST)/installed: pyproject.toml scripts/lower_ends.py
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) scripts/lower_ends.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --no-compile -c $(OLDEST)/constraints.txt -e '.[dev]'
	touch $@

# The tests that TESTS selects, with every dependency at the lower end of its range.
test-oldest: setup-oldest
	$(OLDEST)/bin/pytest $(TESTS)

# Builds the `cpu` image with buildah, as root, and runs the quickstart in it.
test-image:
	docker/try-image.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the tables at the end of the study file's page from the fields that declare its keys.
docs: setup
	sed -i.old '/^### Top level/,$$d' docs/study-file.md && rm docs/study-file.md.old
	$(BIN)/python -c 'from pbtune.config.schema import reference_tables as t; print(t(), end="")' >> docs/study-file.md
