# Every target does its own set-up. PYTHON=/path/to/python chooses the interpreter of a new environment.
VENV ?= .venv
BIN := $(VENV)/bin
# ttnn is pinned only where it is missing, so that a team's own build is never replaced.
HAS_TTNN := $(BIN)/python -c 'import importlib.metadata as installed; installed.version("ttnn")' 2>/dev/null
PINS := { if $(HAS_TTNN); then grep -v '^ttnn==' constraints.txt; else cat constraints.txt; fi; } >$(VENV)/constraints.txt
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(VENV)/constraints.txt

.PHONY: run test lint bench install references
# Two installs into one environment would spoil it.
.NOTPARALLEL:

run: $(VENV)/.installed
	$(BIN)/sweep run --suite sharded --quick

install: $(VENV)/.installed

# The tests start a thousand processes, and in each one OpenBLAS would start threads that only spin.
test: $(VENV)/.installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -rs

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

# The manual's reference pages, and the names that the shell completes.
references: $(VENV)/.installed
	$(BIN)/python docs/generate.py

bench: $(VENV)/.installed-dev
	@status=0; for each in benchmarks/[a-z]*.py; do $(BIN)/python $$each || status=1; done; exit $$status

# ttnn has wheels for 3.12 and 3.10 only. A pyenv shim can be on PATH and still refuse to run, so each is tried.
$(BIN)/python:
	@pyenv="$${PYENV_ROOT:-$$HOME/.pyenv}/versions"; \
	for python in $(PYTHON) python3.12 "$$pyenv"/3.12*/bin/python3 python3.10 "$$pyenv"/3.10*/bin/python3 python3; do \
		if "$$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then \
			echo "Making $(VENV) with $$("$$python" --version)"; exec "$$python" -m venv $(VENV); \
		fi; \
	done; \
	echo "No Python 3.10 or later with venv was found. Install Python 3.12." >&2; exit 1

$(VENV)/.installed: EXTRAS :=
$(VENV)/.installed-dev: EXTRAS := [dev]
$(VENV)/.installed $(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@$(PINS)
	$(PIP) --editable '.$(EXTRAS)'
	@$(BIN)/python -m compileall -q framework
	@$(BIN)/python -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ttnn"))' || \
		echo "ttnn is missing: it needs Python 3.12 or 3.10 on x86-64 Linux. Only the emulator will run." >&2
	@touch $(VENV)/.installed $@
