PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH):$(abspath $(VENV))/programs/bin
# The tests start many processes, and each would compile every library that it imports.
unexport PYTHONDONTWRITEBYTECODE

# The pytest arguments of test-windows and test-arm.
TESTS ?= tests/engines tests/codegen tests/minlp

.PHONY: demo test test-windows test-arm kernels lint resolve

demo: $(VENV)/.installed
	thalweg demo optimize

# Two test processes share the cores, so BLAS threads would only wait for each other.
test: $(VENV)/.installed-dev
	$(MAKE) --jobs 3 --output-sync lint kernels resolve $(VENV)/.programs
	OPENBLAS_NUM_THREADS=1 pytest -n 2 --dist loadgroup
	.ci/wheel

test-windows test-arm: test-%: | $(VENV)/bin/uv
	.ci/emulate $* $(VENV)/$* $(TESTS)

kernels: $(VENV)/.installed-dev
	python -c "import thalweg.minlp.decomposition.search; from thalweg.minlp.solve import warm_up; warm_up()"

lint: $(VENV)/.installed-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports

resolve: $(VENV)/.installed-dev
	.ci/resolve

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) -e ".[dev]"
	touch $@

$(VENV)/.programs: .ci/programs | $(VENV)/bin/uv
	sh .ci/programs $(VENV)/programs
	touch $@
