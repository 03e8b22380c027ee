PYTHON ?= python3
BIN := .venv/bin

# The tests start Python hundreds of times, and each start would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

# A test marked "alone" times or watches the whole machine, so nothing may run beside it.
SHARED := --dist worksteal --numprocesses

.PHONY: demo test test-slow test-slurm lint openmpi

demo: .venv/installed
	$(BIN)/tuner search --coll allreduce --nodes 16

test: .venv/mpich-4.3/installed
	$(BIN)/pytest -m "not slow and not slurm" $(SHARED) 2

test-slow: .venv/mpich-4.3/installed .venv/openmpi-5.0/installed
	$(BIN)/pytest -m "slow and not slurm and not alone" $(SHARED) 2
	$(BIN)/pytest -m "slow and not slurm and alone"

# Each process has a testbed of its own, and mostly waits for it.
test-slurm: .venv/mpich-4.3/installed .venv/openmpi-5.0/installed
	$(BIN)/pytest -m "slurm and not alone" $(SHARED) 3
	$(BIN)/pytest -m "slurm and alone"

openmpi: .venv/openmpi-5.0/installed

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[mpich,dev]" "mpich==5.0.*"
	touch $@

# The tests hold the product to both supported MPICH series.
.venv/mpich-4.3/installed: .venv/installed
	$(BIN)/pip install --quiet --ignore-installed --no-warn-script-location --prefix $(@D) "mpich==4.3.*"
	touch $@

# In a prefix of its own, since its wheel and MPICH's both own bin/mpiexec.
.venv/openmpi-5.0/installed: .venv/installed
	$(BIN)/pip install --quiet --ignore-installed --no-warn-script-location --prefix $(@D) "openmpi==5.0.*"
	touch $@
