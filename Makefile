PYTHON ?= python3
VENV ?= .venv
# Classic TensorRT needs an NVIDIA GPU even to build. TensorRT-RTX builds without one.
BACKEND ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo tensorrt || echo rtx)
INSTALLED := $(VENV)/installed-$(BACKEND)

.PHONY: demo test lint

demo: $(INSTALLED)
	$(VENV)/bin/python -m examples.resnet18

test: $(INSTALLED)
	$(VENV)/bin/python -m pytest

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[$(BACKEND),demo,dev]"
	touch $@
