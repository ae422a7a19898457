PYTHON ?= python3
SCALE ?= paper
# More options for `shapebias study run`, such as ARGS="--seeds 3 --slurm".
ARGS ?=

BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/installed-dev
INSTALLED_PYTHON := $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
# Small networks keep a core each busier than they keep several.
STUDY := $(BIN)/shapebias study run --scale $(SCALE) $(if $(filter cpu,$(SCALE)),--device cpu:all)
FIGURES := figure1 figure2 figure3
TEXTURE := learnability base-to-novel augmentation fine-tuning linear attention

.PHONY: install demo test gpu-check test-slurm test-families stress bench datasets reproduce controls texture generators $(FIGURES) $(TEXTURE)

install: $(INSTALLED)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(DEV_INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/synthgen stylegan --prior oriented --n 8000 --out demo/oriented
	$(BIN)/synthgen preview demo/oriented --out demo/oriented.png
	$(BIN)/synthgen silhouettes --n 5120 --seed 1 --out demo/silhouettes
	$(BIN)/shapebias score demo/oriented --downstream demo/silhouettes --stimuli procedural --steps 800 --out demo/score

test: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -m gpu tests/gpu
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# It installs nothing: GPU nodes are often offline, and their own torch is the one to check.
gpu-check:
	PYTHONPATH="evaluate:cli$${PYTHONPATH:+:$$PYTHONPATH}" $(INSTALLED_PYTHON) -m benchmarks.gpu_check $(ARGS)

test-slurm: $(DEV_INSTALLED)
	tests/with-slurm.sh $(BIN)/pytest -m slurm

test-families: $(DEV_INSTALLED)
	$(BIN)/pytest -m families --numprocesses 2

stress: $(DEV_INSTALLED)
	$(BIN)/pytest -m stress -s

bench: $(DEV_INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

datasets: $(INSTALLED)
	$(STUDY) benarous --datasets-only $(ARGS)

$(FIGURES): $(INSTALLED)
	$(STUDY) benarous --only $@ $(ARGS)

reproduce: $(INSTALLED)
	$(STUDY) benarous $(ARGS)

controls: $(INSTALLED)
	$(STUDY) benarous --controls $(ARGS)

$(TEXTURE): $(DEV_INSTALLED)
	$(STUDY) texture --only $@ $(ARGS)

texture: $(DEV_INSTALLED)
	$(STUDY) texture $(ARGS)

generators: $(INSTALLED)
	$(STUDY) generators $(ARGS)
