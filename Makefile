PYTHON ?= $(shell for p in python3.11 python3 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
# Most modules of the dependencies are never imported, and compiling them all would take a minute.
# The others are compiled when first used, and every later process must find them so.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# The tests wait for a quarter of their time, so it takes three workers to fill two cores.
PYTEST := pytest -n 3 --dist loadscope --no-loadscope-reorder

.PHONY: test pytest test-installed test-oldest test-deploy lint demo docs install

test: lint pytest

pytest: install
	$(BIN)/$(PYTEST)

# Each dependency at its lower bound, and the oldest Kubernetes that the chart allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --no-compile --editable '.[dev,bench]' \
		$$(sed '/build-system/,/^$$/d' pyproject.toml | grep -o '[a-z-]*>=[0-9.]*' | grep -v '^>' | tr '>' '=')
	EMBEDDED_KUBERNETES=1.29.4 .venv-oldest/bin/$(PYTEST) $(ONLY)

# As a user would install it: outside the checkout, and with the newest of each dependency.
test-installed:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; cd "$$folder"; \
	$(PYTHON) -m venv git; git/bin/pip install --quiet --no-compile 'git+file://$(CURDIR)'; git/bin/fleet demo; \
	git/bin/pip wheel --quiet --no-deps '$(CURDIR)'; \
	$(PYTHON) -m venv wheel; wheel/bin/pip install --quiet --no-compile *.whl; wheel/bin/fleet demo

# Real containers, in namespaces that lead nowhere and that end all their processes with them.
test-deploy: install
	PYTHONPATH=tests $(BIN)/python -m support.cluster.build
	unshare --net --mount --pid --mount-proc --fork --kill-child catatonit -- \
		sh -ec 'ip link set lo up; exec $(BIN)/pytest --capture=no -v $(or $(ONLY),tests/deploy)'

lint: install
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/mypy examples/controller/sites.py
	$(BIN)/lint-imports

demo: .venv/has-fleet
	$(BIN)/fleet demo

docs: .venv/has-fleet
	$(BIN)/python docs/generate_cli.py

install: .venv/has-tools

.venv/has-fleet: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) .
	@touch $@

.venv/has-tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) '.[dev,bench]'
	@touch $@ .venv/has-fleet

$(BIN)/pip:
	$(if $(PYTHON),,$(error Fleet needs Python 3.11 or later: install it, or run make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv
