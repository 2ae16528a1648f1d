# Every target first makes the environment that it needs. See docs/development.md.

ARGS ?=
WORKERS ?= 2

PYTEST := .venv/bin/python -m pytest --numprocesses=$(WORKERS) --dist=loadfile
LINT := .venv-lint/bin
LOCK := uv pip compile --quiet --universal --python-version=3.11 --custom-compile-command="make lock"

.PHONY: help venv lint-venv train test test-slow lint format lock check-platforms

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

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

# TF-Agents is added by hand, for every Python: no resolver accepts its pins after 3.11.
lock: ## Update the requirements files from pyproject.toml (needs uv)
	$(LOCK) pyproject.toml --all-extras --group=test --no-emit-package=tf-agents \
		--output-file=requirements.txt $(ARGS)
	echo "tf-agents==0.19.0" >>requirements.txt
	$(LOCK) --group=lint --output-file=requirements-lint.txt $(ARGS)

check-platforms: ## Check that the lock is whole, and has wheels, on each platform (needs uv)
	@tools/check_platforms.sh
