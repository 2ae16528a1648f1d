# Every target first makes the environment that it needs. See docs/development.md.

ARGS ?=
WORKERS ?= 2

PYTEST := .venv/bin/python -m pytest --numprocesses=$(WORKERS) --dist=loadfile
LINT := .venv-lint/bin
LOCK := uv pip compile --quiet --universal --python-version=3.11 --custom-compile-command="make lock"

.PHONY: help venv lint-venv train test test-slow lint format lock check-macos

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

venv: ## Install requirements.txt and this checkout into .venv
	@tools/make_venv.sh .venv requirements.txt .

lint-venv:
	@tools/make_venv.sh .venv-lint requirements-lint.txt

train: venv ## Train; flags go in ARGS="--agent=sac ..."
	@exec .venv/bin/rl-service train $(ARGS)

test: venv ## Run the tests that are not marked slow; pytest's arguments go in ARGS
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: venv ## Run the tests that are marked slow
	$(PYTEST) -m slow $(ARGS)

lint: venv lint-venv ## Check style, formatting, types and the direction of imports
	$(LINT)/ruff check .
	$(LINT)/ruff format --check .
	$(LINT)/mypy --python-executable=.venv/bin/python
	$(LINT)/lint-imports

format: lint-venv ## Sort imports and format the code
	$(LINT)/ruff check --select=I --fix .
	$(LINT)/ruff format .

lock: ## Update the requirements files from pyproject.toml (needs uv)
	$(LOCK) pyproject.toml --all-extras --group=test --output-file=requirements.txt $(ARGS)
	$(LOCK) --group=lint --output-file=requirements-lint.txt $(ARGS)

# gym is the one dependency without a wheel, and it is pure Python.
check-macos: ## Check that every pin has a wheel for macOS on Apple silicon (needs uv)
	MACOSX_DEPLOYMENT_TARGET=14.0 uv pip compile --quiet requirements.txt --python-version=3.11 \
		--python-platform=aarch64-apple-darwin --only-binary=:all: --no-binary=gym >/dev/null
