# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# pip compiles what it copies, but not an editable install, and PYTHONDONTWRITEBYTECODE would leave it so.
PRECOMPILE := $(BIN)/python -m compileall -q lang isa asm backend kc
# The editable install also builds the mapper's native module, so it is redone when that changes.
# What it imports from outside its own folder stays Python, and is not compiled in.
NATIVE := backend/mesh/mapping/native
BUILD_INPUTS := pyproject.toml constraints.txt setup.py $(wildcard $(NATIVE)/*.py $(NATIVE)/*.pxd)

.PHONY: demo test lint clean

demo: .venv/installed
	$(BIN)/kc compile samples/dsp/fir.k --target mesh4x4
	$(BIN)/kc run samples/dsp/fir.k --target mesh4x4 --set n=100

test: .venv/installed-for-tests
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kc needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable .
	@$(PRECOMPILE)
	@touch $@

.venv/installed-for-tests: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[test,lint,c,cluster,models]'
	@$(PRECOMPILE)
	@touch $@ .venv/installed
