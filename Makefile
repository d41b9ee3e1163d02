# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv-dev

.PHONY: demo test lint docs clean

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

clean:
	rm -rf $(DEMO) $(DEV) build dist demo.png

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed: EXTRA := dev
$(DEMO)/installed $(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@
