# Each target makes the environment that it needs. Only Python 3.11 or later is required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The GPU that check-device checks: nv, amd, metal or opencl.
GPU ?= $(if $(filter Darwin,$(shell uname)),metal,$(if $(shell command -v rocminfo),amd,nv))
EMULATED := $(addprefix test-emulated-,nv amd metal)
ON_EVERY_BACKEND := tests/backends tests/fuzz/test_random_programs.py tests/lower/test_random_graphs.py \
	tests/fuzz/test_seeded_programs.py \
	$(addprefix tests/acceptance/test_,core.py autodiff.py control_flow.py)
VENDORS_COMPILERS := tests/backends/test_vendor_compilers.py
ON_MESHES := $(addprefix tests/transforms/shard/test_,collectives.py errors.py random_layouts.py shard_map.py sharded_jit.py)
# Four GPUs, each so small that a test can fill it.
EMULATE = $(BIN)/python tests/emulator/run --devices 4 --memory 134217728 $* \
	$(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo test test-all test-libraries test-vendors test-emulated $(EMULATED) test-opencl test-windows check-device fuzz lint docs bench cliffs

demo: $(VENV)/installed-demo
	$(BIN)/python examples/digits.py

# Hundreds of tests start a Python. Where it may not write bytecode, each would compile the package's source again.
test: export TINYFN_PLATFORMS ?= cpu
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q tinyfn
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(if $(TINYFN_TEST_ALL),,--ignore $(VENDORS_COMPILERS))

# Every row of the tables that compare the library with JAX, where `test` takes a sample.
test-all: export TINYFN_TEST_ALL = 1
test-all: test

# A small program for each of JAX's libraries. They get an environment of their own, so that their versions
# and their pytest plugins, one of which imports JAX, do not reach the other tests.
test-libraries: export TINYFN_PLATFORMS ?= cpu
test-libraries:
	$(MAKE) VENV=build/libraries/venv build/libraries/venv/installed-libraries
	build/libraries/venv/bin/python -m pytest -q -n auto tests/libraries/test_programs.py

# NVIDIA's and AMD's real compilers, which need no GPU, on what the backends render.
test-vendors: export TINYFN_PLATFORMS = cpu
test-vendors: $(VENV)/installed-vendors
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(VENDORS_COMPILERS)

# The tests that every backend must pass, on emulated GPUs. They need Linux and g++.
test-emulated: $(EMULATED)

$(EMULATED): test-emulated-%: $(VENV)/installed-vendors
	$(EMULATE) $(ON_EVERY_BACKEND) tests/acceptance/test_sharding.py
	$(if $(filter-out metal,$*),$(EMULATE) -p emulator.sample --one-in 8 $(ON_MESHES))

# The same tests through a real compiler and driver: PoCL's on the CPU, if there is no GPU.
test-opencl: export TINYFN_PLATFORMS = opencl
test-opencl: $(VENV)/installed-dev $(VENV)/installed-opencl
	$(BIN)/python -m pytest -q -n auto --dist worksteal tests/emulator $(filter-out tests/fuzz/%,$(ON_EVERY_BACKEND))

# The wheel in Windows's Python, under Wine. COUNT random programs from SEED follow the tests.
test-windows: | $(BIN)/python
	VENV=$(VENV) tools/test_on_wine.sh

check-device: $(VENV)/installed-dev $(VENV)/installed-$(GPU)
	$(BIN)/python tools/check_device.py $(GPU)

# Random programs, for SECONDS or up to COUNT, from SEED on. BACKEND is cpu, nv, amd, metal, opencl, or emulated-nv and so on.
# KIND is graphs, decisions, dynamic, exports, growth, interruptions or routines, for programs of that kind alone.
BACKEND ?= cpu
EMULATED_GPU = $(patsubst emulated-%,%,$(filter emulated-%,$(BACKEND)))
fuzz: $(VENV)/installed-$(if $(EMULATED_GPU),vendors,dev)
	$(if $(EMULATED_GPU),$(BIN)/python tests/emulator/run $(EMULATED_GPU),TINYFN_PLATFORMS=$(BACKEND)) \
		$(BIN)/python tests/run_fuzzer.py $(SECONDS:%=--seconds %) $(COUNT:%=--count %) $(SEED:%=--seed %) $(JOBS:%=--jobs %) \
		$(KIND:%=--kind %)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_types.py

# The manual as a site, in build/site. A dead link or anchor fails the build.
docs: $(VENV)/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# About half an hour, with nothing else running. It installs PyTorch, and downloads two language models.
bench: $(VENV)/installed-dev $(VENV)/installed-reference
	$(BIN)/python benchmarks/suites.py
	$(BIN)/python benchmarks/limits.py
	TINYFN_CPU=avx2 $(BIN)/python benchmarks/limits.py
	for name in peers eager host_cost resources compile_scaling memory leaks startup sharding tools decoding \
			dynamic_shapes onnx_models; do \
		$(BIN)/python benchmarks/$$name.py || exit; done

# Random operations beside JAX, with the worst ratios first. COUNT draws from SEED take about a second each.
cliffs: $(VENV)/installed-dev
	$(BIN)/python benchmarks/cliffs.py $(COUNT:%=--count %) $(SEED:%=--seed %)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
