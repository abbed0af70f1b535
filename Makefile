PYTHON ?= python3
VENV ?= .venv
WORKERS ?= auto
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint lint-sql bench reference constraints

demo: $(VENV)/has-batchwork
	$(BIN)/batchwork demo

test: $(VENV)/has-tools
	$(BIN)/pytest --numprocesses=$(WORKERS) --maxprocesses=8 $(ARGS)

lint: $(VENV)/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

# Needs the extension plpgsql_check: see docs/install.md.
lint-sql: $(VENV)/has-tools
	PYTHONPATH=tests $(BIN)/python tests/lint/check_plpgsql.py

# Needs Debian's postgresql-15 and postgresql-15-cron: see docs/performance.md.
bench: $(VENV)/has-tools
	PYTHONPATH=tests $(BIN)/python -m bench.compare $(ARGS)

reference: $(VENV)/has-tools
	PYTHONPATH=tests $(BIN)/python -m docs.reference

# Pins today's newest versions of everything that pyproject.toml asks for.
constraints:
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(PYTHON) -m venv "$$fresh" \
	&& "$$fresh/bin/pip" install --quiet --editable '.[dev]' \
	&& "$$fresh/bin/pip" freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Batchwork needs Python 3.11 or later: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-batchwork: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/has-tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/has-batchwork
