MODEL ?= export/vit-b16.toml
IMAGES ?=
BUNDLE ?= build/bundle
TARGET ?= cpu
OPTIONS ?=
TENSORRT ?= tensorrt
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv

BIN := $(VENV)/bin
WITH_IMAGES := $(if $(IMAGES),--images "$(IMAGES)")

# C++ takes its libraries from conda-forge, unless ONNXRUNTIME_ROOT names Microsoft's build; the
# rest then comes from the system.
CONDA ?= micromamba
CPP_DEPS ?= build/cpp-deps
CPP_PREFIX := $(if $(ONNXRUNTIME_ROOT),,$(CPP_DEPS)/.ready)
CMAKE := cmake -S runtimes/cpp \
	$(if $(ONNXRUNTIME_ROOT),-DONNXRUNTIME_ROOT="$(ONNXRUNTIME_ROOT)",-DCMAKE_PREFIX_PATH="$(abspath $(CPP_DEPS))")

.PHONY: export test test-slow test-gpu test-cpp cpp lint peers peers-gpu

export: $(VENV)/.export
	$(BIN)/vit-deploy export "$(MODEL)" -o "$(BUNDLE)" --target $(TARGET) $(WITH_IMAGES) $(OPTIONS)
	$(BIN)/vit-deploy verify "$(BUNDLE)"
	$(BIN)/vit-deploy bench "$(BUNDLE)"

test: $(VENV)/.test
	$(BIN)/pytest

test-slow test-gpu: test-%: $(VENV)/.test
	$(BIN)/pytest -m $* -rs

cpp: $(CPP_PREFIX)
	$(CMAKE) -B build/cpp -DCMAKE_BUILD_TYPE=Release -DVIT_DEPLOY_TESTS=ON -DOPENVINO_ROOT="$(OPENVINO_ROOT)"
	cmake --build build/cpp --parallel 2

# One build has OpenVINO, from its wheel where there is one, and the other has not.
test-cpp: $(CPP_PREFIX) $(VENV)/.test
	$(MAKE) cpp OPENVINO_ROOT="$$(find "$(abspath $(VENV))" -type d -path '*/site-packages/openvino' -prune)"
	$(CMAKE) -B build/cpp-asan -DVIT_DEPLOY_TESTS=ON -DCMAKE_CXX_FLAGS="-g1 -fsanitize=address"
	cmake --build build/cpp-asan --parallel 2
	$(BIN)/pytest -m cpp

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

$(CPP_DEPS)/.ready: runtimes/cpp/packages.txt
	$(CONDA) create --yes --quiet --prefix "$(abspath $(CPP_DEPS))" --override-channels --channel conda-forge --file $<
	touch $@

# One stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
