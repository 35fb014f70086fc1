# Each target makes the virtual environment that it needs. Choose the interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
DEMO := .venv-demo/bin
DEV := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint types unit wheel test-browser bench clean
.NOTPARALLEL:

demo: .venv-demo/installed
	@$(DEMO)/python examples/demo.py

test: lint types unit wheel

lint: .venv/installed
	$(DEV)/ruff check
	$(DEV)/ruff format --check

types: .venv/installed
	$(DEV)/mypy

# With `python -m`, a stray automata/__init__.py would hide automata-lib and fail at once.
unit: .venv/installed
	$(DEV)/python -m pytest --quiet --numprocesses 2

# What users get: the wheel built from the sdist, in a fresh environment, run outside the checkout.
wheel: .venv/installed
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(DEV)/python -m build --quiet --outdir "$$scratch" && \
	cp -R examples "$$scratch" && $(PYTHON) -m venv "$$scratch/env" && cd "$$scratch" && \
	env/bin/python $(INSTALL) --no-compile *.whl && \
	env/bin/python examples/demo.py > /dev/null && \
	env/bin/starfree extract examples/models/policy.onnx -o policy.json --report policy.html && \
	env/bin/starfree check examples/repository/starfree.toml --no-cache

# Uses the chromium on PATH, or else the one from `.venv/bin/playwright install chromium`.
test-browser: .venv/installed
	$(DEV)/python $(INSTALL) playwright
	$(DEV)/python -m pytest --quiet -m browser

bench: .venv/installed
	$(DEV)/python -m benchmarks

clean:
	rm -rf .venv .venv-demo .mypy_cache .pytest_cache .ruff_cache .hypothesis

.venv-demo/installed: EXTRAS :=
.venv/installed: EXTRAS := [dev]
.venv-demo/installed .venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("starfree needs Python 3.11 or later: set PYTHON" if sys.version_info < (3, 11) else 0)'
	@echo "Installing starfree in $(@D)"
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python $(INSTALL) --editable '.$(EXTRAS)'
	@touch $@
