PYTHON ?= python3
VENV := .venv
# Four workers even on two cores, as many tests wait for a real process.
PYTEST := $(VENV)/bin/pytest -n 4 --dist worksteal

.PHONY: demo test test-servers lint

demo: $(VENV)/.installed
	$(VENV)/bin/tsmon demo

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not servers"

# The tests that start a real Slurm, OpenSSH, tmux or screen.
test-servers: $(VENV)/.installed-dev
	$(PYTEST) -m servers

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
