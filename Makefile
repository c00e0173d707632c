PYTHON ?= python3
VENV ?= .venv
POCL ?= build/pocl
ISPC ?= build/ispc
BUDGET ?= quick
BIN := $(VENV)/bin

.PHONY: run test lowest lowest-venv coverage fuzz lint docs bench clean

run: $(VENV)/.with-runtime
	@mkdir -p build
	$(BIN)/atlas-as examples/saxpy.atl -o build/saxpy.ato
	$(BIN)/atlas-ld build/saxpy.ato -o build/saxpy.atx
	$(BIN)/atlas-run build/saxpy.atx x=range:1000000 y=ones:1000000 a=2.5 --engine native

# BUDGET is quick, full or rest: see tests/helpers/budget.py.
test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto --budget $(BUDGET)

# The lowest versions have wheels only for the oldest Python.
lowest: lowest-venv
	$(MAKE) --no-print-directory test VENV=build/lowest

lowest-venv: build/lowest.txt
	PIP_CONSTRAINT=$(abspath $<) $(MAKE) build/lowest/.with-test VENV=build/lowest

# Each "NAME>=VERSION" becomes a pin, so a floor that cannot be installed is an error.
build/lowest.txt: pyproject.toml
	@mkdir -p build
	grep -oE '"[A-Za-z][^"]*>=[0-9.]+' $< | sed 's/"//; s/\[.*]//; s/>=/==/' > $@

# Commands that the tests start count too. Before Python 3.14, measuring makes the tests far slower.
coverage: export ATLAS_ROOT := $(CURDIR)
coverage: $(VENV)/.with-test
	rm -rf build/coverage
	$(BIN)/coverage run -m pytest -q -n auto --budget $(BUDGET)
	$(BIN)/coverage combine -q
	$(BIN)/coverage json -q -o build/coverage/report.json
	$(BIN)/python tests/branch_coverage.py build/coverage/report.json

fuzz: $(VENV)/.with-fuzz
	PYTHONPATH=tests $(BIN)/python -m fuzz

# import-linter cannot see cli/ in an editable install, so it reads a built copy.
lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy atlasasm cli grammar editors/vscode/generate_grammar.py
	rm -rf build/lib build/installed
	$(BIN)/pip install -q --no-deps --target build/installed .
	cp pyproject.toml build/installed
	cd build/installed && $(abspath $(BIN))/lint-imports --no-cache

docs: $(VENV)/.with-test
	$(BIN)/python docs/generate_instructions.py > docs/instructions.md
	$(BIN)/python docs/generate_picture.py > docs/debugger.svg
	$(BIN)/python docs/generate_chart.py > docs/speed.svg
	$(BIN)/python editors/vscode/generate_grammar.py > editors/vscode/atlas.tmLanguage.json

bench: export OCL_ICD_VENDORS := $(abspath $(POCL))/etc/OpenCL/vendors
bench: export PATH := $(PATH):$(abspath $(POCL))/bin:$(abspath $(ISPC))/bin
bench: $(VENV)/.with-bench | $(POCL) $(ISPC)
	$(BIN)/python benchmarks/experts.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/further.py
	$(BIN)/python benchmarks/transformer.py
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/compare.py --engine vector --peers numpy
	$(BIN)/python benchmarks/machine.py
	$(BIN)/python benchmarks/starting.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/python_kernels.py
	$(BIN)/python benchmarks/cuda_kernels.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/warps.py
	$(BIN)/python benchmarks/radix_sort.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/atomics.py
	$(BIN)/python benchmarks/fusion.py
	$(BIN)/python benchmarks/workloads.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python benchmarks/streamed_workload.py
	$(BIN)/python benchmarks/frameworks.py jax
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/bombs.py
	$(BIN)/python benchmarks/targets.py

$(POCL):
	@command -v micromamba >/dev/null || { echo "make needs micromamba to fetch PoCL, or POCL= a folder that holds it"; exit 1; }
	micromamba create -q -y -p $(abspath $@) -c conda-forge 'pocl=7.1'

$(ISPC):
	@command -v micromamba >/dev/null || { echo "make needs micromamba to fetch ispc, or ISPC= a folder that holds it"; exit 1; }
	micromamba create -q -y -p $(abspath $@) -c conda-forge ispc

build/node: tests/package.json
	mkdir -p $@
	cp $< $@
	cd $@ && npm install --silent --no-package-lock --no-audit --no-fund || { rm -r $(abspath $@); exit 1; }
	@touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "atlasasm needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@
