PYTHON ?= python3
VENV ?= .venv
# Classic TensorRT needs an NVIDIA GPU even to build. TensorRT-RTX builds without one.
BACKEND ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo tensorrt || echo rtx)
INSTALLED := $(VENV)/installed-$(BACKEND)

OLD_PYTHON ?= python3.7
OLD := $(addprefix .venv-old/,torch-1.4.0 onnxruntime-1.2.0 onnxruntime-1.6.0)
PACKAGES = cu12-bindings
build/tensorrt/8.6.1: PACKAGES = bindings
build/tensorrt/1.4.0.76: PACKAGES = rtx-cu13 rtx-cu13-bindings rtx-cu13-libs

.PHONY: demo yolo fasterrcnn test test-old test-releases lint

demo: $(INSTALLED)
	$(VENV)/bin/python -m examples.resnet18

yolo: $(INSTALLED)
	$(VENV)/bin/python -m examples.yolov4tiny $(ARGS)

fasterrcnn: $(INSTALLED)
	$(VENV)/bin/python -m examples.fasterrcnn $(ARGS)

# An export keeps one core busy, so two processes of one thread are faster than one of two.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-old: $(INSTALLED) $(OLD:=/installed)
	$(VENV)/bin/python -m pytest -m old

test-releases: $(addprefix build/tensorrt/,8.6.1 10.3.0 11.4.0.106 1.4.0.76)
	PYTHONPATH=build/tensorrt/1.4.0.76 $(VENV)/bin/python -m pytest -m "" tests/backend/test_bindings.py \
		tests/passes/test_workarounds.py -k "bindings or built and (half or GRU or RNN or LSTM or alpha or beta)"

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[$(BACKEND),demo,dev]"
	$(VENV)/bin/python -m pip install --no-deps tritonclient  # only its schema is used, and its pins would hold others back
	touch $@

.venv-old/%/installed:
	$(OLD_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install $(subst -,==,$*) numpy "protobuf<3.21"
	touch $@

build/tensorrt/%: | $(INSTALLED)
	$(VENV)/bin/python -m pip install --no-deps --target $@ $(PACKAGES:%=tensorrt-%==$*)
