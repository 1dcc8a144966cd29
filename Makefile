# Each target sets up what it needs: system packages, .venv, the build.
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q
# One thread for each of two test processes is faster than the reverse.
PARALLEL := OMP_NUM_THREADS=1 $(PYTEST) -n 2 --dist loadfile
CONFORM := OMP_NUM_THREADS=1 $(BIN)/python test/conformance -n 2
DTYPES := float32,bfloat16,float16,int64,bool,complex64
PYTORCH_TESTS ?= $(HOME)/.cache/pytorch-tests
UPSTREAM := OMP_NUM_THREADS=1 $(BIN)/python test/conformance/upstream.py $(PYTORCH_TESTS) --sample 60 --timeout 5
CPP_FILES = $(shell git ls-files '*.h' '*.cc' '*.cpp' '*.cu' '*.cuh')
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

.PHONY: demo build test conformance upstream bench lint format tidy standalone sanitize install-check test-release gpu-kit gpu-check clean

demo: build
	$(BIN)/python examples/generate.py

.venv/.requirements: requirements-dev.txt
	scripts/system_packages.sh
	python3 -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

.venv/.installed: .venv/.requirements pyproject.toml
	@echo "Building torch_mydev. The first time takes some minutes."
	$(BIN)/pip install -q --no-build-isolation --no-deps -e .
	touch $@

build: .venv/.installed
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE=$(abspath $(BIN))/python --log-level=WARNING
	cmake --build build --target plugin

test: build
	cmake --build build
	ctest --test-dir build --output-on-failure -j 2
	MYDEV_ENGINE=host $(PARALLEL)
	MYDEV_ENGINE=sim $(PARALLEL)
	MYDEV_ENGINE=sim $(PYTEST) test/ptxas
	MYDEV_ENGINE=sim MYDEV_SIM_STRICT=1 $(PARALLEL) test/python/*/test_*_counts.py test/python/*/test_*_kernels.py \
	  test/python/runtime/test_device_errors.py test/python/ops/test_cuda_against_float64.py
	MYDEV_ENGINE=host $(CONFORM) --share 0.1
	MYDEV_ENGINE=sim $(CONFORM) --share 0.1

conformance: build standalone upstream
	MYDEV_ENGINE=host $(CONFORM) --dtypes $(DTYPES)
	MYDEV_ENGINE=sim $(CONFORM) --dtypes $(DTYPES)
	MYDEV_ENGINE=host $(CONFORM) --compiled
	MYDEV_ENGINE=sim $(CONFORM) --compiled
	MYDEV_ENGINE=host $(PYTEST) test/conformance/test_captured.py
	MYDEV_ENGINE=sim PYTHONPATH=test:test/python/support $(BIN)/python -m conformance.operators_page > docs/operators.md
	MYDEV_ENGINE=host $(PARALLEL) -m slow
	MYDEV_ENGINE=sim MYDEV_SIM_STRICT=1 $(PARALLEL) -m slow

upstream: build $(PYTORCH_TESTS)
	MYDEV_ENGINE=host $(UPSTREAM) --seed 0 --need 99.7
	MYDEV_ENGINE=host $(UPSTREAM) --seed 1 --need 99.7
	MYDEV_ENGINE=sim $(UPSTREAM) --seed 0 --need 98.7
	MYDEV_ENGINE=sim $(UPSTREAM) --seed 1 --need 98.7

$(PYTORCH_TESTS):
	mkdir -p $(dir $@)
	scripts/get_pytorch_tests.sh $@

bench: build
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.language_models

lint: .venv/.requirements
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/check_layout.py
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

format: .venv/.requirements
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CPP_FILES)

tidy standalone: build
	$(BIN)/python scripts/check_cpp.py $@ build

sanitize: sanitize-address sanitize-thread

sanitize-%: .venv/.requirements
	cmake -S . -B build/$* -G Ninja -DPython_EXECUTABLE=$(abspath $(BIN))/python --log-level=WARNING \
	  -DMYDEV_WITH_TORCH=OFF -DMYDEV_PACKAGE_DIR=$(CURDIR)/build/$* -DMYDEV_SANITIZE=$(subst address,address$(COMMA)undefined,$*)
	cmake --build build/$*
	ctest --test-dir build/$* --output-on-failure -j 2
COMMA := ,

install-check:
	scripts/system_packages.sh
	python3 scripts/check_install.py $(PYTORCH)

test-release:
	scripts/test_release.sh $(RELEASE) $(TARGET)

gpu-kit:
	scripts/gpu_kit.sh

# Uses the machine's own Python and PyTorch, and no network.
gpu-check:
	python3 scripts/gpu_check $(STEPS)

clean:
	rm -rf build reports python/torch_mydev/lib python/torch_mydev/include python/torch_mydev/share
	rm -f python/torch_mydev/*.so
