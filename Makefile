PYTHON ?= python3
BIN := .venv/bin
UV := uv==0.14.0
# Only the comparisons with transformers need PyTorch. pip installs it, outside the lock file,
# so that pip's own settings can choose a CPU build.
TORCH := torch==2.13.0

.PHONY: install quickstart test lint lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(UV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

.venv/torch-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint requirements.lock $(TORCH)
	touch $@

quickstart: install
	$(BIN)/uqa train --gin_file=recipes/quickstart.gin --out runs/quickstart
	$(BIN)/uqa answer --model runs/quickstart --json -q "Who mended the kite?" \
		-c "The wind tore Ana's kite, and her uncle Bruno mended it with tape."

test: .venv/torch-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy launch
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		pyproject.toml --group dev --output-file requirements.lock
