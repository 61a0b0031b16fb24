PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

OLDEST := .venv/oldest
# Between them, these use every library whose minimum setup.cfg states.
OLDEST_TESTS := $(patsubst %,tests/test_%.py,scores logs datasets released_files onnx families energy classifiers \
  gateway gateway_parts drill)
# Several of the minimums have no wheels for Python 3.13.
OLDEST_FITS = $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info < (3, 13)))')

.PHONY: audit test test-slow test-oldest lint bench

audit: .venv/.installed
	$(BIN)/offgate audit $(ARGS)

test: .venv/.installed-test
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/.installed-test .venv/.installed-torchattacks
	$(PYTEST) -m slow $(ARGS)
	$(if $(ARGS),,$(if $(OLDEST_FITS),$(MAKE) test-oldest,@echo Skipped: test-oldest needs Python 3.11 or 3.12))

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -m 'not slow' $(OLDEST_TESTS) $(ARGS)
	$(if $(ARGS),,$(OLDEST)/bin/pytest tests/test_sweep_cluster.py -k node_dies)

lint: .venv/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/offgate bench $(ARGS)

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# Each minimum of the product and of its extras for ONNX, Ray and the gateway becomes an exact version.
$(OLDEST)/.installed: setup.cfg
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -nE '/^bench =/q; s/^([a-z]+ =)? +([a-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\2==\4/p' setup.cfg >$(OLDEST)/pins
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check --no-compile --constraint $(OLDEST)/pins \
	  --editable '.[onnx,ray,serve]' fastapi hypothesis pytest pytest-timeout
	touch $@

# It pins a requests too old for the other packages, and works with the one that they bring.
.venv/.installed-torchattacks: .venv/.installed-peers
	$(INSTALL) --no-deps torchattacks==3.5.1
	touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) --editable '.[$*]'
	touch $@
