PYTHON ?= python3
BIN := .venv/bin
LAYERS ?= 28
EXAMPLES := tests/test_docs.py::test_the_examples_run

.PHONY: install demo test test-runs test-gpu lint wheel parity bench results compile-gpu
.DEFAULT_GOAL := demo

install: .venv/installed

.venv/installed: requirements.txt setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "prm-jax needs Python 3.11+")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python launch.py --config=configs/outcome_vs_process.py:demo --workdir=runs/demo \
		--config.arms=process,outcome,outcome_ample

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --ignore=tests/experiments --deselect=$(EXAMPLES)

# Every config from flag to table, and the manual's examples.
test-runs: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(EXAMPLES) tests/experiments

test-gpu: install
	PRM_JAX_TEST_PLATFORM=cuda $(BIN)/pytest --numprocesses=8 tests/model tests/training \
		$(addprefix tests/generation/test_,sampler.py scorer.py search.py shared_prompts.py)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install
	$(BIN)/python .ci/check_wheel.py

# PyTorch and TRL get an environment of their own, so that the product is tested without them.
parity: install .venv-parity/installed
	.venv-parity/bin/pytest parity

bench: install .venv-parity/installed
	$(BIN)/python -m benchmarks.speed $(FLAGS)

results: install
	$(BIN)/python -m benchmarks.results $(FLAGS)

.venv-parity/installed: requirements-parity.txt
	$(PYTHON) -m venv .venv-parity
	.venv-parity/bin/pip install --quiet --requirement requirements-parity.txt
	touch $@

# The CUDA plug-in gets a folder of its own, so that nothing else finds it.
compile-gpu: install .venv-cuda/installed
	JAX_PLATFORMS=cpu PYTHONPATH=.venv-cuda $(BIN)/python -m benchmarks.compile_gpu \
		--layers=$(LAYERS) --cases=$(CASES)

.venv-cuda/installed: requirements-cuda.txt | install
	rm -rf .venv-cuda
	$(BIN)/pip install --quiet --no-deps --target .venv-cuda --requirement requirements-cuda.txt
	touch $@
