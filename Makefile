PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
BACKEND ?= gpu# Or cpu, to rehearse gpu-check.
GPU_TESTS := attacks pools gate_attacks judging classifiers convolution hardening qes queue_kernel lockstep
GPU_SUITES := attack,attacks,photographs,strength,models,detector,hwmodel,queue,sweep,commands

.PHONY: audit test test-slow lint bench gpu-check

audit: .venv/.installed
	$(BIN)/offgate audit $(ARGS)

test: .venv/.installed-test
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/.installed-test .venv/.installed-torchattacks
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/offgate bench $(ARGS)

# The tests' workers, JAX and PyTorch all share the GPU's memory.
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check: .venv/.installed-test .venv/.installed-bench .venv/.installed-torchattacks
	@$(BIN)/python -c "import jax; assert jax.default_backend() == '$(BACKEND)', 'no GPU; install jax[cuda13]'"
	$(BIN)/pytest -n auto --maxprocesses 8 -m 'not slow' $(GPU_TESTS:%=tests/test_%.py)
	$(BIN)/offgate bench --suite=$(GPU_SUITES) --short --repeats=3 --sweep_points=400 \
	  --out=results/gpu-check --overwrite $(ARGS)

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# It pins a requests too old for the other packages, and works with the one that they bring.
.venv/.installed-torchattacks: .venv/.installed-peers
	$(INSTALL) --no-deps torchattacks==3.5.1
	touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) --editable '.[$*]'
	touch $@
