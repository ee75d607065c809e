PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt

# The editable install links each source file, so it is redone when one is added or removed.
SOURCES := $(shell find core transforms pipelines -type f -not -name '*.pyc' -not -name '*.so' | sort | cksum | tr -d ' ')
INSTALLED := $(VENV)/installed-$(SOURCES)

.PHONY: install demo test lint benchmark constraints

install: $(INSTALLED)

demo: install
	$(BIN)/preshuffle demo

test: install
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: install
	$(BIN)/python -m benchmarks $(WORK)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(INSTALLED): pyproject.toml constraints.txt $(wildcard core/native/*) | $(BIN)/uv
	$(INSTALL) --compile-bytecode --group dev --editable . --reinstall-package preshuffle \
		--config-settings editable_mode=strict
	rm -f $(VENV)/installed-*
	touch $@
