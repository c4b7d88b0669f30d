MODEL ?= export/vit-b16.toml
IMAGES ?=
BUNDLE ?= build/bundle
TARGET ?= cpu
OPTIONS ?=
TENSORRT ?= tensorrt
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
WITH_IMAGES := $(if $(IMAGES),--images "$(IMAGES)")

.PHONY: export test test-slow test-gpu lint peers peers-gpu

export: $(VENV)/.export
	$(BIN)/vit-deploy export "$(MODEL)" -o "$(BUNDLE)" --target $(TARGET) $(WITH_IMAGES) $(OPTIONS)
	$(BIN)/vit-deploy verify "$(BUNDLE)"
	$(BIN)/vit-deploy bench "$(BUNDLE)"

test: $(VENV)/.test
	$(BIN)/pytest

test-slow test-gpu: test-%: $(VENV)/.test
	$(BIN)/pytest -m $* -rs

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(VENV)/.peers
	$(BIN)/python -m benchmarks.cpu_peers "$(BUNDLE)" $(WITH_IMAGES) $(OPTIONS)

peers-gpu: $(VENV)/.peers $(VENV)/.$(TENSORRT)
	$(BIN)/vit-deploy export "$(MODEL)" -o build/gpu-bundle --target gpu $(WITH_IMAGES) $(if $(IMAGES),--min-agreement 0.95)
	$(BIN)/python -m benchmarks.gpu_peers build/gpu-bundle $(OPTIONS)

# One stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
