PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
SLIPCOVER := -m slipcover --branch --source src/misstep --json --out .coverage.json

.PHONY: run test lint docs bench lock

run: $(VENV)/.for-run  ## The embedded model on the shop suite; pass more with ARGS="…"
	$(BIN)/misstep run $(ARGS)

test: $(VENV)/.for-tests  ## Compiled first, since many tests start Misstep as a process
	$(BIN)/python -m compileall -q src
	$(BIN)/python $(if $(COVERAGE),$(SLIPCOVER)) -m pytest -q -n auto --dist worksteal $(ARGS)
	$(if $(COVERAGE),$(BIN)/python tests/coverage_floor.py .coverage.json)

lint: $(VENV)/.for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.for-tests  ## The reference pages that are generated from the code
	$(BIN)/python docs/generate_reference.py

bench: $(VENV)/.for-tests .venv-peer/.ready  ## Speed, as ratios to peers in the same run
	$(BIN)/python benchmarks/overhead.py --peer-python .venv-peer/bin/python
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/applications.py

lock:  ## Pin the newest versions that fit pyproject.toml
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/python -m pip install --quiet --editable '.[local,embeddings,dask,cloud,postgres,dev]'
	.venv-lock/bin/python -m pip freeze --exclude-editable > requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Misstep needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.for-run: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --constraint requirements.lock --editable '.[local]'
	touch $@

$(VENV)/.for-tests: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --constraint requirements.lock --editable '.[local,embeddings,dask,cloud,postgres,dev]'
	touch $@

.venv-peer/.ready:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet inspect-ai openai
	touch $@
