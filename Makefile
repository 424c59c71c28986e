PYTHON ?= python3
# Development uses this release. Set TORCH=torch to take the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
ASCEND := .venv-ascend
ARM := .venv-arm
FOR_ARM := --python $(ARM)/bin/python --python-version 3.11 --python-platform aarch64-manylinux_2_28
ON_ARM := PYTHONPATH=$(ARM)/site:. NUMBA_CACHE_DIR=$(ARM)/kernels env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
	qemu-aarch64 -cpu neoverse-n1 -L $(ARM)/python/aarch64-conda-linux-gnu/sysroot $(ARM)/python/bin/python3.11
# Installs Debian's packages. It asks for a password unless it runs as root.
APT := $(if $(filter 0,$(shell id -u)),,sudo) sh -c 'apt-get update -qq && apt-get install -y -qq "$$@"' apt
# A file's tests share costly fixtures, so each file goes to one worker.
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: demo setup compilers docs test test-fast lint test-ascend test-arm

demo: .venv/installed
	$(BIN)/python -m trainer

setup: .venv/installed-dev

# Writes the page of settings from the source, and builds the manual into site/. Any warning fails the build.
docs: setup
	$(BIN)/python scripts/settings_reference.py
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	@echo "To read and search it, run $(BIN)/mkdocs serve"

test: lint compilers
	$(PYTEST)

test-fast: setup
	$(PYTEST) -m "not ascend and not slow"

test-ascend: setup compilers
	$(PYTEST) -m ascend

# Atlas hosts are Arm. This runs the CPU kernels' parity cases and the toy run under qemu, on the releases that the
# extra `npu` resolves to there.
test-arm: $(ARM)/installed
	$(ON_ARM) -c 'import platform; assert platform.machine() == "aarch64"'
	$(ON_ARM) -m tests.on_arm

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
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev,dgl,docs,pyg,sim,sweep]"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/dgl-2.1.0 dgl==2.1.0 torchdata==0.7.1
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

# The cycle model links the compilers' output with stock LLVM.
compilers: $(ASCEND)/installed
	@if command -v mlir-opt-19 && command -v llc-19 && command -v gcc; then :; \
	elif command -v apt-get; then $(APT) llvm-19 mlir-19-tools gcc; fi > /dev/null \
	|| echo "The cycle model needs gcc and Debian's llvm-19 and mlir-19-tools, which could not be installed"

$(ARM)/installed: pyproject.toml
	command -v qemu-aarch64 || $(APT) qemu-user
	@command -v micromamba || { echo "make test-arm needs micromamba, for an Arm Python"; exit 1; }
	rm -rf $(ARM)
	$(PYTHON) -m venv $(ARM) && $(ARM)/bin/pip install --quiet uv
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --yes --quiet --no-pyc --prefix $(CURDIR)/$(ARM)/python \
		--platform linux-aarch64 --channel conda-forge python=3.11 sysroot_linux-aarch64=2.28 libstdcxx libgomp
	echo torch==2.7.1 | $(ARM)/bin/uv pip compile --quiet $(FOR_ARM) --extra npu pyproject.toml -c - -o $(ARM)/npu.txt
	$(ARM)/bin/uv pip install --quiet $(FOR_ARM) --target $(ARM)/site -r pyproject.toml -c $(ARM)/npu.txt
	touch $@
