# Included by the Makefile, which defines $(BIN) and .venv/product. bench/README.md has the method.

.PHONY: bench bench-report bench-quick soak fuzz fuzz-core fuzz-bulk sanitize install-cores test-cores agreement

bench: .venv/product .venv/peers/installed
	$(BIN)/python -m bench.accuracy
	PATH="$$PATH:$(CURDIR)/.venv/peers/bin" $(BIN)/python -m bench.overhead $(ARGS)

# Writes a log of 1 GB to the temporary folder.
bench-report: .venv/product
	$(BIN)/python -m bench.report $(ARGS)

# Only shows that they still run.
bench-quick: .venv/product
	$(BIN)/python -m bench.accuracy --streams 10
	$(BIN)/python -m bench.overhead --quick
	$(BIN)/python -m bench.report --records 2000 --rounds 1
	$(BIN)/python -m bench.soak --seconds 8 --streams 20

soak: .venv/product
	$(BIN)/python -m bench.soak $(ARGS)

fuzz: .venv/dev
	$(PIP) atheris==3.0.0
	$(BIN)/python -m bench.fuzz -max_total_time=600 -artifact_prefix=.venv/ $(ARGS)

PYTHON_HEADERS = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
SANITIZED = -g -O1 -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all -I$(PYTHON_HEADERS)
CORE_TESTS := tests/core tests/timing/test_bulk.py tests/relay/test_transparency.py tests/worker/test_verdicts.py::test_a_stopped_proxy_blames_itself
# Those behind docs/behaviour.md. make test and make test-slow run their processes with the compiled core.
# A canary passes through neither core, so its ingresses are not tried again.
PROMISE_TESTS := --ignore tests/supervisor/test_canary.py \
	tests/core tests/upstream tests/relay tests/canary tests/supervisor \
	tests/worker/test_verdicts.py::test_a_stopped_proxy_blames_itself
CLANG ?= clang

# It needs clang with libFuzzer. What calls Python is never reached, and so is left unlinked.
fuzz-core: .venv/product
	$(CLANG) $(SANITIZED) -fsanitize=fuzzer -no-pie -Wl,--unresolved-symbols=ignore-all bench/fuzz_core.c -o .venv/fuzz-core
	.venv/fuzz-core -max_total_time=300 -max_len=65537 -artifact_prefix=.venv/ $(ARGS)

define sanitized_copy
	rm -rf .venv/sanitized && cp -r proxy .venv/sanitized && rm -f .venv/sanitized/tokengap/*/*.so
	for source in .venv/sanitized/tokengap/*/*.c; do $(1) $(SANITIZED) -shared -fPIC $$source -o $${source%.c}.abi3.so || exit; done
endef

fuzz-bulk: .venv/dev
	$(PIP) atheris==3.0.0
	$(call sanitized_copy,$(CLANG) -fsanitize=fuzzer-no-link)
	PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/.venv/sanitized ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD=$$($(BIN)/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so \
	$(BIN)/python -m bench.fuzz_bulk -max_total_time=300 -artifact_prefix=.venv/ $(ARGS)

# Tests on a copy whose compiled code has AddressSanitizer and UBSan. A report from any process fails it.
sanitize: .venv/dev
	$(call sanitized_copy,$(CC))
	PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/.venv/sanitized TOKENGAP_CORE=native LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) \
	ASAN_OPTIONS=detect_leaks=0:log_path=$(CURDIR)/.venv/sanitized/report UBSAN_OPTIONS=log_path=$(CURDIR)/.venv/sanitized/report \
	$(BIN)/pytest $(or $(ARGS),-m "not slow" $(CORE_TESTS)); status=$$?; \
	! cat .venv/sanitized/report.* 2>/dev/null && exit $$status

# Install as the image does, on its Python (PYTHON=python3.13). test-cores tests each core there.
install-cores:
	rm -rf .venv/cores build && $(PYTHON) -m venv .venv/cores
	.venv/cores/bin/pip --quiet --disable-pip-version-check install --no-compile --constraint constraints.txt '.[dev]'

test-cores: install-cores
	TOKENGAP_CORE=native .venv/cores/bin/pytest $(SIDE_BY_SIDE) $(or $(ARGS),-m "not slow" $(CORE_TESTS))
	TOKENGAP_CORE=python TOKENGAP_TEST_SEEDS=1 .venv/cores/bin/pytest $(SIDE_BY_SIDE) $(or $(ARGS),$(PROMISE_TESTS))

agreement: .venv/product .venv/aiperf/installed
	PATH="$$PATH:$(CURDIR)/.venv/aiperf/bin" $(BIN)/python -m bench.agreement $(URL)

# Each in an environment of its own, since their dependencies are not ours.
.venv/peers/installed: PACKAGES = vllm-router==0.1.17 'litellm[proxy]==1.108.22'
.venv/aiperf/installed: PACKAGES = aiperf==0.13.0
.venv/%/installed: | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip --quiet install $(PACKAGES)
	@touch $@
