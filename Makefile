PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
UV := uv==0.14.1
# Only the comparisons with transformers and PEFT need PyTorch. It stays outside the lock file, so
# that UV_TORCH_BACKEND=cpu can choose a smaller build.
TORCH := torch==2.16.0 peft==0.22.0

TEST_TOOLS := --constraint requirements.lock hypothesis pytest pytest-xdist
PYTEST_FLAGS ?= --numprocesses 2 --dist loadfile

# What leans hardest on libraries: the Hub, weights, training, buckets, users' files and reports.
# The lowest JAX is the one that GPUs get, so the tests of their kernel run only there.
LOWEST_TESTS := tests/cli/test_catalogue.py tests/cli/test_score.py tests/model/formats \
	tests/test_buckets.py tests/datasets/user_files tests/datasets/test_download.py \
	tests/datasets/test_preparation.py tests/evaluation/test_comparison.py \
	tests/evaluation/test_report.py tests/qa tests/model/test_kernels.py tests/model/test_t5.py \
	tests/training/test_sharding.py::test_virtual_devices_train_as_one_does \
	tests/training/test_sums.py

.PHONY: install quickstart test test-slow test-extra test-lowest check-wheel compile-h100 lint lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(UV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

.venv/torch-installed: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock $(TORCH)
	touch $@

.venv-lowest/installed: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct -e .
	$(BIN)/uv pip install --quiet --python $(@D) $(TEST_TOOLS)
	touch $@

# CUDA's libraries take 5 GB.
.venv-cuda/installed: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) -e ".[cuda]"
	touch $@

quickstart: install
	$(BIN)/uqa train --gin_file=recipes/quickstart.gin --out runs/quickstart
	$(BIN)/uqa answer --model runs/quickstart --json -q "Who mended the kite?" \
		-c "The wind tore Ana's kite, and her uncle Bruno mended it with tape."

test: .venv/torch-installed
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow and not extra"

# These are few, so by file one worker would get most of them. Collecting all files takes a while.
test-slow: .venv/torch-installed
	$(BIN)/pytest $(PYTEST_FLAGS) --dist worksteal -m slow \
		$$(grep -rl --include="*.py" mark.slow tests)

test-extra: .venv/torch-installed
	$(BIN)/pytest $(PYTEST_FLAGS) -m extra

# Otherwise each command that a test starts might compile its libraries afresh.
test test-slow test-extra test-lowest: export PYTHONDONTWRITEBYTECODE :=

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest $(PYTEST_FLAGS) -m "not slow and not extra" $(LOWEST_TESTS)

check-wheel: install
	.ci/check-wheel

# Needs no GPU. It takes minutes, so CI leaves it out.
compile-h100: .venv-cuda/installed
	.venv-cuda/bin/python -m benchmarks.compiled $(COMPILE_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy launch
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --python $(BIN)/python --no-annotate --no-header \
		pyproject.toml --extra serve --group dev --output-file requirements.lock
