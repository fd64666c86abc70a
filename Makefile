PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-exhaustive test-gpu lint lint-workflows data manual site golden hashes

demo: $(INSTALLED)
	$(BIN)/truepatch evaluate attribution-patching

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: $(INSTALLED)
	$(PYTEST) -m "not slow and not gpu"

# Real models, the committed data made again, the wheel, the lowest versions, the page in two browsers, Dask and LaTeX.
test-slow: $(INSTALLED)
	@command -v chromium >/dev/null || $(BIN)/playwright install --only-shell chromium
	$(PYTEST) -m "slow and not exhaustive"

# What CI has no time for: the long examples, every committed record, and every method on more families and devices.
test-exhaustive: $(INSTALLED)
	$(PYTEST) -m exhaustive

test-gpu: $(INSTALLED)
	$(PYTEST) -m gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-workflows:
	actionlint

# Brings the committed records up to date with the methods. To make an oracle or a record again, delete it
# first. An interrupted run resumes.
data: $(INSTALLED)
	$(BIN)/python -m truepatch.repro.maintenance.data
	$(MAKE) hashes manual

# Rewrites the tables of results and the reference in README.md and docs/.
manual: $(INSTALLED)
	$(BIN)/python -m truepatch.repro.maintenance.schemas
	$(BIN)/python -m truepatch.repro.maintenance.manual

# Builds the manual into paper/manual, and fails on a broken link.
site: $(INSTALLED)
	$(BIN)/mkdocs build

# Writes the golden claims of each method that is new or has a new version.
golden: $(INSTALLED)
	$(BIN)/python tests/support/golden.py

hashes: $(INSTALLED)
	$(BIN)/python -m truepatch.repro.committed.hashes

$(INSTALLED): pyproject.toml repro/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint repro/constraints.txt --editable '.[dev]'
	@# pip would compile on one core. Like pip, this lets a file that does not compile pass.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@
