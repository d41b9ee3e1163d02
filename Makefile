# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv-dev
BENCH := .venv-bench

.PHONY: demo test lint docs bench clean

# For example: make demo ARGS="--scan 000001.bin"
demo: $(DEMO)/installed
	$(DEMO)/bin/pointbox demo --picture demo.png $(ARGS)

# For example: make test ARGS="-k sampling"
test: $(DEV)/installed
	$(DEV)/bin/python -m pytest $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy

# Rewrites docs/api.md and docs/demo.png.
docs: $(DEMO)/installed
	$(DEMO)/bin/python docs/generate.py

# Rewrites docs/performance.md. For example: make bench ARGS="--only nms"
bench: $(BENCH)/installed
	$(BENCH)/bin/python -m benchmarks $(ARGS)
	$(BENCH)/bin/python -m benchmarks.report

clean:
	rm -rf $(DEMO) $(DEV) $(BENCH) build dist demo.png

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed: EXTRA := dev
$(BENCH)/installed: EXTRA := bench
$(DEMO)/installed $(DEV)/installed $(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@
