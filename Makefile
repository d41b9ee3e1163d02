# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
DEMO := .venv-demo
DEV := .venv-dev
BENCH := .venv-bench
DOCS := .venv-docs
CLIENTS := .venv-clients
OLDEST := .venv-oldest

.PHONY: demo test test-devices test-clients test-oldest-python test-oldest-jax test-oldest-triton
.PHONY: lint docs models picture bench bench-detector clean

# For example: make demo ARGS="--scan 000001.bin"
demo: $(DEMO)/installed
	$(DEMO)/bin/pointbox demo --picture demo.png $(ARGS)

# For example: make test ARGS="-k sampling"
test: $(DEV)/installed
	$(DEV)/bin/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

# Compiles the kernels for further GPUs, and runs the operators on a simulated accelerator.
test-devices: $(DEV)/installed
	$(DEV)/bin/python -m pytest -m devices tests/runtime tests/frameworks/test_torch_devices.py $(ARGS)

# Runs real detectors on the drop-ins. Needs Python 3.11, and POINTBOX_DATA for the scans.
test-clients: $(CLIENTS)/installed
	$(CLIENTS)/bin/python -m pytest tests_clients $(ARGS)

# Checks each config of the toolboxes that has no result yet, and rewrites docs/reference/models.md.
models: $(CLIENTS)/installed
	$(CLIENTS)/bin/python -m tests_clients.models $(ARGS)

# The oldest Python, NumPy and Numba, without PyTorch, which the sparse tests need as an oracle.
# For example: make test-oldest-python OLDEST_PYTHON=/opt/python
test-oldest-python: $(OLDEST)/installed
	$(OLDEST)/bin/python -m compileall -q src
	$(OLDEST)/bin/pointbox doctor
	$(OLDEST)/bin/python -m pytest tests/ops tests/compat/test_compat_packages.py \
		--ignore tests/ops/test_sparse.py -k "numpy-portable or packages" $(ARGS)
	$(OLDEST)/bin/python -m pytest tests/test_docstrings.py -k "_ops and spec" $(ARGS)

test-oldest-jax: $(DEV)/oldest/jax
	PYTHONPATH=$(abspath $<) $(DEV)/bin/python -m pytest tests/frameworks/test_jax.py $(ARGS)

# This Triton would need ROCm to link for AMD. Only the assembly is read, so nothing is linked.
test-oldest-triton: $(DEV)/oldest/triton
	export PYTHONPATH=$(abspath $<) TRITON_CACHE_DIR=$(abspath $<)/cache TRITON_HIP_LLD_PATH=/bin/true; \
	$(DEV)/bin/python -m pytest --numprocesses 2 tests/runtime/test_triton.py \
		-m devices -k compiles $(ARGS) && \
	$(DEV)/bin/python tests/support/cross_compile.py sm_70 > /dev/null

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# Builds the manual. Open build/site/index.html.
docs: $(DOCS)/installed
	$(DOCS)/bin/mkdocs build

# Redraws the demo's picture and those of sparse layers.
picture: $(DEV)/installed
	$(DEV)/bin/python docs/picture.py
	$(DEV)/bin/python docs/sparse_pictures.py

# Rewrites the figures in docs/benchmarks. For example: make bench ARGS="--only nms"
bench: $(BENCH)/installed
	$(BENCH)/bin/python -m benchmarks $(ARGS)
	$(BENCH)/bin/python -m benchmarks.report

# Times mmdetection3d's whole detectors, and rewrites those figures.
bench-detector: $(CLIENTS)/installed
	$(CLIENTS)/bin/python -m benchmarks --group detector --timeout 1800 $(ARGS)
	$(CLIENTS)/bin/python -m benchmarks.report

clean:
	rm -rf $(DEMO) $(DEV) $(BENCH) $(DOCS) $(CLIENTS) $(OLDEST) build dist demo.png

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed: EXTRA := dev
$(BENCH)/installed: EXTRA := bench
$(DOCS)/installed: EXTRA := docs
$(DEMO)/installed $(DEV)/installed $(BENCH)/installed $(DOCS)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@

$(CLIENTS)/installed: PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check
$(CLIENTS)/installed: pyproject.toml $(wildcard tests_clients/requirements*.txt)
	$(PYTHON) -m venv $(@D)
	$(PIP) --no-compile --editable . --requirement tests_clients/requirements.txt
	$(PIP) --no-compile --no-deps --requirement tests_clients/requirements-no-deps.txt
	touch $@

$(OLDEST)/installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable . \
		"array-api-compat==1.12.*" "numba==0.61.*" "numpy==1.26.*" \
		hypothesis pytest pytest-timeout shapely
	touch $@

# A folder to put on PYTHONPATH, where it hides the newer version.
$(DEV)/oldest/jax: PINS := jax==0.7.2 jaxlib==0.7.2
$(DEV)/oldest/triton: PINS := triton==3.4.0
$(DEV)/oldest/jax $(DEV)/oldest/triton: | $(DEV)/installed
	$(DEV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
		--target $@ $(PINS)
