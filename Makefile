# make run [RUNS=path]   open the dashboard on a folder, or on the demo runs
# make test | lint | bench
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench

run: .venv/requirements.installed
	@exec $(BIN)/python -m profiling serve $(if $(RUNS),"$(RUNS)") $(ARGS)

test: .venv/requirements-dev.installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/requirements-dev.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv/%.installed: %.txt requirements.txt constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check -r $< -c constraints.txt
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.12 ..." >&2; exit 1; }
	$(PYTHON) -m venv .venv
