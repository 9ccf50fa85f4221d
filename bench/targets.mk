# Included by the Makefile, which defines $(BIN) and .venv/product. docs/performance.md has the method.

.PHONY: bench bench-quick soak fuzz agreement

bench: .venv/product .venv/peers/installed
	$(BIN)/python -m bench.accuracy
	PATH="$$PATH:$(CURDIR)/.venv/peers/bin" $(BIN)/python -m bench.overhead $(ARGS)

# Only shows that they still run.
bench-quick: .venv/product
	$(BIN)/python -m bench.accuracy --streams 10
	$(BIN)/python -m bench.overhead --quick
	$(BIN)/python -m bench.soak --seconds 8 --streams 20

soak: .venv/product
	$(BIN)/python -m bench.soak $(ARGS)

fuzz: .venv/dev
	$(PIP) atheris==3.0.0
	$(BIN)/python -m bench.fuzz -max_total_time=600 -artifact_prefix=.venv/ $(ARGS)

agreement: .venv/product .venv/aiperf/installed
	PATH="$$PATH:$(CURDIR)/.venv/aiperf/bin" $(BIN)/python -m bench.agreement $(URL)

# Each in an environment of its own, since their dependencies are not ours.
.venv/peers/installed: PACKAGES = vllm-router==0.1.17 'litellm[proxy]==1.108.22'
.venv/aiperf/installed: PACKAGES = aiperf==0.13.0
.venv/%/installed: | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip --quiet install $(PACKAGES)
	@touch $@
