# Everything is installed into .venv, at the versions that constraints.txt pins. The interpreter is
# the one that .python-version names; PYTHON=path overrides the search for it.

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := $(BIN)/uv --quiet --system-certs
INSTALL := $(UV) pip install --constraints constraints.txt
PYTEST := PATH="$(CURDIR)/$(BIN):$$PATH" OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint coverage docs wheel constraints

# Separate a simulated recording.
demo: .venv/has-streamica
	$(BIN)/streamica demo

# Run the static checks, then the tests, side by side.
test: lint
	$(PYTEST)

coverage: .venv/has-tools
	$(PYTEST) --cov --cov-report term --cov-report html

docs: .venv/has-tools
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

lint: .venv/has-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Build the wheel, install it with the lowest versions that it allows, and run it outside the checkout.
wheel: $(BIN)/uv
	rm -rf dist
	$(UV) build --python $(BIN)/python --build-constraints constraints.txt
	set -e; trial=$$(mktemp -d); trap 'rm -rf "$$trial"' EXIT; \
	$(UV) venv --python $(BIN)/python "$$trial"; \
	$(UV) pip install --python "$$trial" --resolution lowest-direct --requirements pyproject.toml; \
	$(UV) pip install --python "$$trial" --no-deps dist/*.whl; \
	"$$trial/bin/python" -I .ci/try_wheel.py

# Pin what pyproject.toml has gained. For newer versions of everything, add FLAGS=--upgrade.
constraints: $(BIN)/uv
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version $(PYTHON_VERSION) \
		--fork-strategy fewest --no-header --no-annotate --output-file constraints.txt $(FLAGS)

$(BIN)/uv: .python-version
	@python=$$(PYTHON="$(PYTHON)" sh .ci/find_python.sh) && "$$python" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/has-streamica: pyproject.toml constraints.txt $(BIN)/uv
	$(INSTALL) --python .venv --compile-bytecode --editable .
	@touch $@

.venv/has-tools: pyproject.toml constraints.txt $(BIN)/uv
	$(INSTALL) --python .venv --compile-bytecode --editable ".[dev]"
	@touch $@
