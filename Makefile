PYTHON ?= python3
# Development uses this release. Set TORCH=torch to take the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
ASCEND := .venv-ascend
# A file's tests share costly fixtures, so each file goes to one worker.
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: demo setup test test-fast lint test-ascend

demo: .venv/installed
	$(BIN)/python -m trainer

setup: .venv/installed-dev

test: lint $(ASCEND)/installed
	$(PYTEST)

test-fast: setup
	$(PYTEST) -m "not ascend and not slow"

test-ascend: setup $(ASCEND)/installed
	$(PYTEST) -m ascend

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev,dgl,sim,sweep]"
	touch $@

# triton-ascend and upstream Triton install the same module, so Huawei's compilers get an environment of their own.
# Their wheels are for Linux and Python up to 3.11. Elsewhere the tests that compile skip, or fail in CI.
$(ASCEND)/installed:
	@if $(PYTHON) -c 'import sys; sys.exit(sys.platform != "linux" or sys.version_info >= (3, 12))'; then \
		$(PYTHON) -m venv $(ASCEND) && \
		$(ASCEND)/bin/pip install --quiet triton-ascend==3.2.0 ascendnpu-ir==1.2.0 numpy==2.3.5 pybind11 pyyaml && \
		$(ASCEND)/bin/pip install --quiet --upgrade --no-deps --target $(ASCEND)/ir-1.0.0 ascendnpu-ir==1.0.0 && \
		touch $@; \
	else echo "Huawei's compilers need Linux and Python 3.11; pass PYTHON=python3.11 to set them up"; fi
