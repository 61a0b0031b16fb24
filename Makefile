PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: audit test test-slow lint bench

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
