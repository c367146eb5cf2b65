PYTHON ?= python3
BIN := .venv/bin
EXPERIMENTS ?= digits sprites faces methods sentiment analogies meta_learners

.PHONY: setup test demo bench experiments fuzz gallery

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,text]"
	mkdir -p .venv/links/lossloom
	ln -sfn ../../../compiler .venv/links/lossloom/compiler
	ln -sfn ../../../runtime .venv/links/lossloom/runtime
	touch $@

test: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4

# A run is never overwritten, so each demo gets a folder of its own.
demo: RUN := runs/sprites-$(shell date +%Y%m%d-%H%M%S)
demo: setup
	$(BIN)/lossloom train sprites --out $(RUN)
	$(BIN)/lossloom apply $(RUN) edits --rows 8 --zoom 3 -o $(RUN)/edits.png
	$(BIN)/lossloom report $(RUN)

bench: setup
	$(BIN)/python -m tests.bench.compare --compile
	$(BIN)/python -m tests.bench.steps
	$(BIN)/python -m tests.bench.passes
	$(BIN)/python -m tests.bench.scale
	$(BIN)/python -m tests.bench.commands

.venv/experiments: .venv/ready
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[experiments]"
	touch $@

# docs/experiments.md says what the folder DATA must hold.
experiments: .venv/experiments
	set -e; for name in $(EXPERIMENTS); do $(BIN)/python -m tests.experiments.$$name; done

fuzz: .venv/experiments
	$(BIN)/python -m tests.bench.fuzz

gallery: setup
	$(BIN)/python -m tests.showing.gallery
