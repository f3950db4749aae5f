PYTHON ?= python3
VENV := .venv

.PHONY: demo test test-servers lint

demo: $(VENV)/.installed
	$(VENV)/bin/tsmon demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n auto --maxprocesses 4 -m "not servers"

# The tests that start a real Slurm or OpenSSH server.
test-servers: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n auto --maxprocesses 4 -m servers

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
