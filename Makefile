PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# Many tests wait for a broker or a timer, so more workers than cores keep the cores busy.
WORKERS ?= $(shell echo $$(($$(env -u OMP_NUM_THREADS nproc) + 2)))

# Compiling all of torch takes minutes. Python compiles the few modules in use, and keeps them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint check-install check-arm check-compose

# Everything that development needs. That includes torch: see CONTRIBUTING.md for its CPU build.
setup: .venv/installed-dev
	@touch .venv/installed-test

# A drifting fleet on a private broker. It needs neither torch nor a compiler.
demo: .venv/installed-lab
	$(BIN)/driftbus-lab demo

# Without `make setup`, the tests that need torch skip.
test: .venv/compiled
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
		--numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel, the git URL and the lowest versions, each in a clean environment.
check-install:
	.ci/check-install wheel
	.ci/check-install git
	.ci/check-install lowest

# The base install on 64-bit ARM, under qemu.
check-arm: setup
	.ci/check-arm

# The services of docker-compose.yml, in images built from the Dockerfile. It needs root.
check-compose: .venv/installed-test
	.ci/check-compose $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Driftbus needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	@touch $@

# Fills Python's and numba's caches once, or every worker would compile the same code side by side.
# The run itself reports any error.
.venv/compiled: pyproject.toml | .venv/installed-test
	@$(BIN)/python -c 'import driftbus_agent.learning.learners._kernels' & \
		$(BIN)/pytest --collect-only >/dev/null; wait
	@touch $@
