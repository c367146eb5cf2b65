PYTHON ?= python3
BIN := .venv/bin
MNIST ?= ~/.cache/lossloom/mnist

.PHONY: setup test demo bench experiments gallery

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	mkdir -p .venv/links/lossloom
	ln -sfn ../../../compiler .venv/links/lossloom/compiler
	ln -sfn ../../../runtime .venv/links/lossloom/runtime
	touch $@

test: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q

# A run is never overwritten, so each demo gets a folder of its own.
demo: RUN := runs/sprites-$(shell date +%Y%m%d-%H%M%S)
demo: setup
	$(BIN)/lossloom train sprites --out $(RUN)
	$(BIN)/lossloom apply $(RUN) edits --rows 8 --zoom 3 -o $(RUN)/edits.png
	$(BIN)/lossloom report $(RUN)

bench: setup
	$(BIN)/python -m tests.bench.steps
	$(BIN)/python -m tests.bench.commands

experiments: setup
	$(BIN)/python -m tests.experiments.digits $(MNIST)
	$(BIN)/python -m tests.experiments.sprites

gallery: setup
	$(BIN)/python -m tests.showing.gallery
