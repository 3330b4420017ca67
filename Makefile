# `make run` and `make test` each do all the set-up. Both need a C compiler and Python 3.11 or 3.12.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python -c constraints.txt
SOURCES := pyproject.toml setup.py constraints.txt $(wildcard $(addprefix lzero_marl/mcts/*.,pyx pxi h))

.PHONY: run test test-long lint sanitize peers

run: $(VENV)/.run
	$(BIN)/python zoo/lbf/config/lbf_sf_mz_config.py $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup -m "not long" $(ARGS)

# The longer learning runs, and a Ray cluster under faults.
test-long: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadgroup -m long $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The native tests again, on a copy built with AddressSanitizer and UBSan. Linux and GCC only.
sanitize: $(VENV)/.test
	rm -rf build/sanitize
	CFLAGS="-g -fsanitize=address,undefined -fno-sanitize-recover=all" LZERO_MARL_OPTIMISE=-O1 \
		$(BIN)/python -W ignore setup.py --quiet build --force --build-base build/sanitize --build-lib build/sanitize/lib
	cd build/sanitize/lib && ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$$(gcc -print-file-name=libasan.so) \
		$(abspath $(BIN))/python -m pytest -q --capture=sys --confcutdir $(CURDIR)/tests/native $(CURDIR)/tests/native

# LightZero, for benchmarks/search.py. It goes in a folder of its own: it pins an old gymnasium, and has a `zoo` too.
peers: $(VENV)/.test
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .peers lightzero==0.2.0 pympler xxhash line_profiler

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "lzero-marl needs Python 3.11 or 3.12. Name one with PYTHON=..."; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt uv

$(VENV)/.run: $(SOURCES) | $(BIN)/uv
	@echo "Setting up $(VENV). The first time, this downloads about 3 GB on Linux, most of it torch."
	$(INSTALL) -e .
	touch $@

$(VENV)/.test: $(SOURCES) | $(BIN)/uv
	$(INSTALL) -e '.[test]'
	touch $@ $(VENV)/.run
