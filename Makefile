PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
READY := .venv/.ready
PROFILE ?= quick
AT := $(if $(ADDRESS),--address $(ADDRESS))

.PHONY: run test test-release lab book pdf course results outputs export format bench gpu

run: $(READY)  ## Execute every chapter and render the site from the fresh outputs
	$(BIN)/python -m tools.book run --profile $(PROFILE)

test: $(READY)  ## Lint, types, agreement of the sources, unit tests, notebooks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m tools.sources check
	OMP_NUM_THREADS=1 DEEPVIS_PROFILE=quick $(BIN)/python -m pytest -q -n 2 --dist loadscope --nbval-lax \
		--nbval-current-env -m "not release" tests nbs

test-release: course  ## The slow checks: the site in a browser, the course, an installed wheel, and 15-Scenes
	$(BIN)/python -m pytest -q -s -m release tests

lab: $(READY)  ## Open the notebooks
	$(BIN)/jupyter lab nbs

book: $(READY)  ## Render the site from the stored outputs; ADDRESS=https://... is where it will be published
	$(BIN)/python -m tools.book render $(AT)

pdf: $(READY)  ## The whole book as build/deepvis.pdf
	$(BIN)/python -m tools.book pdf

course: book  ## Labs for students and for instructors, and slides, in build/course
	$(BIN)/python -m tools.labs build
	$(BIN)/python -m tools.book slides $(AT)

results: $(READY)  ## Write docs/results.md and the landing page's figures from results/
	$(BIN)/python -m tools.results

outputs: $(READY)  ## Renew the stored outputs on the full profile; ONLY="13 21" picks notebooks
	$(BIN)/python -m tools.book store $(ONLY)

export: $(READY)  ## Bring notebooks, text and deepvis/ in step; FROM=notebook or FROM=text settles a conflict
	$(BIN)/python -m tools.sources export $(if $(FROM),--from $(FROM))

format: export  ## Format all code
	$(BIN)/ruff check --quiet --fix-only --select I --exclude deepvis .
	$(BIN)/ruff format .
	$(BIN)/python -m tools.sources export --from notebook

# Real data if DEEPVIS_DATA is set. The OPENBLAS variables would pin the peers to older kernels.
bench: PROFILE = $(if $(DEEPVIS_DATA),full,quick)
bench: $(READY)  ## Time deepvis beside its peers; BENCH="sift rbm" picks jobs
	$(PIP) --editable ".[bench]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE DEEPVIS_PROFILE=$(PROFILE) $(BIN)/python -m benchmarks $(BENCH)

# No .venv is built: a GPU machine has its own PyTorch. docs/speed.md lists the few packages needed.
gpu: PYTHON = python3
gpu:  ## On a CUDA machine: check it against the CPU, and time it beside the peers
	$(PYTHON) -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'PyTorch finds no CUDA device.')"
	$(PYTHON) -m pytest -q --confcutdir tests/gpu tests/gpu
	$(PYTHON) -m benchmarks gpu $(BENCH)

$(READY): pyproject.toml constraints.txt .python-version
	@echo "Building .venv, which takes a few minutes the first time ..."
	$(PYTHON) -m venv --clear .venv
	$(PIP) --editable ".[dev]"
	touch $@
