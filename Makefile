# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv-dev
BENCH := .venv-bench
CLIENTS := .venv-clients

.PHONY: demo test test-clients lint docs bench bench-detector clean

# For example: make demo ARGS="--scan 000001.bin"
demo: $(DEMO)/installed
	$(DEMO)/bin/pointbox demo --picture demo.png $(ARGS)

# For example: make test ARGS="-k sampling"
test: $(DEV)/installed
	$(DEV)/bin/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

# Runs real detectors on the drop-ins. Needs Python 3.11, and POINTBOX_DATA for the scans.
test-clients: $(CLIENTS)/installed
	$(CLIENTS)/bin/python -m pytest tests_clients $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# Rewrites docs/reference/api.md and docs/demo.png.
docs: $(DEMO)/installed
	$(DEMO)/bin/python docs/generate.py

# Rewrites docs/benchmarks/performance.md. For example: make bench ARGS="--only nms"
bench: $(BENCH)/installed
	$(BENCH)/bin/python -m benchmarks $(ARGS)
	$(BENCH)/bin/python -m benchmarks.report

# Times mmdetection3d's whole PointRCNN, and rewrites docs/benchmarks/performance.md.
bench-detector: $(CLIENTS)/installed
	$(CLIENTS)/bin/python -m benchmarks --group detector --timeout 1800 $(ARGS)
	$(CLIENTS)/bin/python -m benchmarks.report

clean:
	rm -rf $(DEMO) $(DEV) $(BENCH) $(CLIENTS) build dist demo.png

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed: EXTRA := dev
$(BENCH)/installed: EXTRA := bench
$(DEMO)/installed $(DEV)/installed $(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@

$(CLIENTS)/installed: PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check
$(CLIENTS)/installed: pyproject.toml $(wildcard tests_clients/requirements*.txt)
	$(PYTHON) -m venv $(@D)
	$(PIP) --no-compile --editable . --requirement tests_clients/requirements.txt
	$(PIP) --no-compile --no-deps --requirement tests_clients/requirements-no-deps.txt
	touch $@
