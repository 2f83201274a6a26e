PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
EXTRAS := dev,otel,postgresql

.PHONY: run test test-live lint bench bench-ollama schema dashboards constraints install new-venv

run: install
	$(BIN)/stoker serve $(ARGS)

test: install
	$(BIN)/pytest -n 3 --ignore=tests/live $(ARGS)

test-live: install
	scripts/install-live-tools
	$(BIN)/pytest -n 2 --dist loadfile tests/live $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.overhead $(ARGS)

bench-ollama: install
	$(BIN)/python -m benchmarks.ollama $(ARGS)

schema: install
	$(BIN)/python -m gateway.config.schema > $(VENV)/config.schema.json
	mv $(VENV)/config.schema.json config.schema.json

dashboards: install
	$(BIN)/python -m deploy.grafana.generate

# Pins what the environment holds now. To move a pin, `pip install --upgrade` the package first.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable > $(VENV)/constraints.txt
	grep -E '^[A-Za-z0-9._-]+==' $(VENV)/constraints.txt > constraints.txt

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(BIN)/python -m pip --version > /dev/null 2>&1 || $(MAKE) --no-print-directory new-venv
	$(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q backends cache gateway routing
	@touch $@

new-venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null || { \
		echo "Stoker needs Python 3.11 or newer, and $(PYTHON) is: $$($(PYTHON) --version 2>&1)" >&2; \
		echo "Name another interpreter, as in: make run PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
