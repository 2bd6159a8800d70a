# Every target builds what it needs. Only Python 3.14 or newer and make must be installed.
PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
ENVIRONMENT := .venv/.installed

# The interpreter with torch that `make torch` builds. Tests and benchmarks compare against it once it exists.
TORCH := .torch
export TORCHBRIDGE_TORCH_PYTHON ?= $(if $(wildcard $(TORCH)/.installed),$(CURDIR)/$(TORCH)/bin/python)

.PHONY: run test spark conformance sweep soak lint bench exports jars lock torch clean

run: jars
	$(BIN)/python examples/quickstart.py

test: jars
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

conformance: jars
	$(BIN)/python -m pytest --capture=no tests/conformance/facades $(ARGS)

sweep: jars
	$(BIN)/python -m scripts.sweep $(ARGS)

# Spark needs a whole Java 25, on PATH or in JAVA_HOME.
spark: jars
	$(BIN)/python -m pip install --quiet --editable ".[spark]"
	$(BIN)/python -m pytest tests/worker/spark_embeddings.py $(ARGS)

soak: jars
	$(BIN)/python -m scripts.soak $(ARGS)

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: jars
	$(BIN)/python -m scripts.bench $(ARGS)

# Exports of torch's operator samples and of published models, against torch's own results.
exports: jars torch
	$(TORCH)/bin/python scripts/export_opinfo.py build/opinfo
	$(BIN)/python -m scripts.sweep_opinfo build/opinfo
	$(TORCH)/bin/python scripts/make_exports.py build/exports
	$(BIN)/python -m scripts.check_exports build/exports

# A copy stays in jars/, from which an emptied cache is refilled without a network.
jars: export TORCHBRIDGE_JARS ?= $(CURDIR)/jars
jars: $(ENVIRONMENT)
	$(BIN)/python -m bridge fetch --to jars > /dev/null

lock: $(ENVIRONMENT)
	$(BIN)/python -m scripts.lock_jars

torch: $(TORCH)/.installed

clean:
	rm -rf .venv $(TORCH) build dist jars/*.jar

$(ENVIRONMENT): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("$(PYTHON) is older than 3.14. Name a newer one: make run PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(TORCH)/conda-meta/history:
	@command -v micromamba > /dev/null || { \
		echo "make torch needs micromamba on PATH. Or set TORCHBRIDGE_TORCH_PYTHON to a Python with torch 2.10.0." >&2; \
		exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(TORCH)" --override-channels --channel conda-forge \
		python=3.14 pip pytorch-cpu=2.10.0 torchvision || { rm -rf $(TORCH); exit 1; }

$(TORCH)/.installed: pyproject.toml | $(TORCH)/conda-meta/history
	$(TORCH)/bin/python -m pip install --quiet --editable ".[reference]"
	touch $@
