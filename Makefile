PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check install --constraint constraints.txt
INSTALLED := pyproject.toml setup.py constraints.txt $(wildcard proxy/tokengap/*/*.c)
# Most tests wait more than they compute.
PROCESSES = 4
SIDE_BY_SIDE = --numprocesses $(PROCESSES) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-phoenix test-gateway test-vllm test-capacity lint format docs

# Tests start hundreds of processes, which would each compile their modules again.
test test-slow test-cores sanitize bench-quick: export PYTHONDONTWRITEBYTECODE :=

demo: .venv/product
	@$(BIN)/tokengap demo $(ARGS)

test: .venv/dev
	$(BIN)/pytest $(SIDE_BY_SIDE) -m "not slow" $(ARGS)

# Outside programs, a browser, and tests that wait out long timeouts.
test-slow: PROCESSES = 3
test-slow: .venv/dev
	$(BIN)/pytest $(SIDE_BY_SIDE) -m slow $(ARGS)

# Real vLLM on a CPU. The first run installs 3.2 GB in that folder. It needs two idle cores.
VLLM ?= .venv/vllm
test-vllm: .venv/dev
	TOKENGAP_TEST_VLLM=$(abspath $(VLLM)) $(BIN)/pytest tests/real/vllm/check_vllm.py $(ARGS)

# Predictions and reasons on NVIDIA Dynamo and vLLM, under load. It needs root, two idle cores and 45 minutes.
# Logs that are in that folder already are used again.
BUSY ?= .venv/busy
test-capacity: .venv/dev
	TOKENGAP_TEST_BUSY=$(abspath $(BUSY)) TOKENGAP_TEST_VLLM=$(abspath $(VLLM)) \
		$(BIN)/pytest -s tests/real/busy/check_capacity.py $(ARGS)

# Phoenix takes a gigabyte, in an environment of its own.
PHOENIX ?= .venv/phoenix/bin/phoenix
test-phoenix: .venv/dev $(PHOENIX)
	TOKENGAP_TEST_PHOENIX=$(PHOENIX) $(BIN)/pytest tests/export/traces/test_phoenix.py

.venv/phoenix/bin/phoenix:
	$(PYTHON) -m venv .venv/phoenix
	.venv/phoenix/bin/pip install --quiet arize-phoenix==20.26.1 opentelemetry-sdk==1.45.0 opentelemetry-exporter-otlp==1.45.0

# Two taps with a real LiteLLM between them.
test-gateway: .venv/dev .venv/peers/installed
	PATH="$$PATH:$(CURDIR)/.venv/peers/bin" $(BIN)/pytest tests/tools/terminal/test_two_taps.py $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# The table at the end of docs/settings.md.
docs: .venv/product
	{ sed '/^| `--/d' docs/settings.md; $(BIN)/python -m tokengap.config.settings; } > docs/settings.new
	mv docs/settings.new docs/settings.md

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tokengap needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/product: $(INSTALLED) | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev: $(INSTALLED) | $(BIN)/python
	$(PIP) --no-compile --editable '.[dev]'
	@touch $@ .venv/product

include bench/targets.mk deploy/targets.mk
