"""A slow detector's reference runs on the GPU, and the CPU decides where that differs."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from detectors import picture, tiny
from torch2trtkit.modules.detection import select

from torch2trtkit import export_onnx
from torch2trtkit.artifact.vectors import Case
from torch2trtkit.capture.model import borrowed
from torch2trtkit.capture.reference import gpu
from torch2trtkit.detection import candidates, reference


@pytest.fixture(autouse=True)
def every_image_is_slow(monkeypatch):
	monkeypatch.setattr(reference, "_SLOW", 0)


def recorded(model):
	case = Case("three", 0, {"images": np.stack([picture(96, 128, seed).numpy() for seed in range(3)])})
	with borrowed(model):
		reference.Reference(model, torch.device("cpu")).record(case)
	return case


def test_the_cpu_can_replace_what_a_gpu_gave(monkeypatch):
	@contextmanager
	def unsound_gpu(model):
		with model.backbone.first.register_forward_hook(lambda module, inputs, output: output * 1.01):
			yield torch.device("cpu")

	model = tiny()
	monkeypatch.setattr(gpu, "has_gpu", lambda: False)
	exact = recorded(model)
	monkeypatch.setattr(gpu, "has_gpu", lambda: True)
	monkeypatch.setattr(gpu, "on_the_gpu", unsound_gpu)
	case = recorded(model)
	same = (case.expected["proposals.scores"] == exact.expected["proposals.scores"]).all(1)
	assert exact.on_cpu is None and same.tolist() == [True, False, False]
	np.testing.assert_equal(case.on_cpu(), exact.expected)
	np.testing.assert_equal(case.candidates, exact.candidates)


@pytest.mark.slow
def test_a_refusal_does_not_wait_for_the_other_images(monkeypatch, mismatch):
	images = []
	examine = candidates.examine
	monkeypatch.setattr(candidates, "examine", lambda model, image: images.append(image) or examine(model, image))
	torch.manual_seed(0)
	model = tiny()
	monkeypatch.setattr(select, "pick", lambda table, rows, pick=select.pick: pick(table, rows) * 2)
	mismatch(model, ([picture(96, 128)],), "ONNX Runtime differs", samples=[([picture(96, 128, 2)],)], target="10")
	assert len(images) == 1


@pytest.mark.gpu
def test_a_detector_on_the_cpu_is_lent_to_the_gpu(onnx_path, monkeypatch):
	devices = []
	examine = candidates.examine
	monkeypatch.setattr(candidates, "examine", lambda model, x: devices.append(x.device.type) or examine(model, x))
	torch.manual_seed(0)
	model = tiny()
	export_onnx(model, ([picture(96, 128)],), onnx_path, samples=[([picture(96, 128, 2)],)], target="10")
	assert devices == ["cpu", "cuda", "cuda"]
	assert all(tensor.is_cpu for tensor in model.state_dict().values())
