"""Faster R-CNN. A peer converts the backbone and its feature pyramid, and leaves the rest to torchvision."""

import argparse
import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import to_tensor

from benchmarks.timing import Call
from examples.fasterrcnn import command

from . import assets
from .workload import DEVICE, Outputs, Run, Types, Workload


class Features(nn.Module):
	"""The backbone with a tuple for its result, which is the part that a peer converts."""

	def __init__(self, backbone: nn.Module) -> None:
		super().__init__()
		self.backbone = backbone

	def forward(self, images: Tensor) -> Outputs:
		"""Returns the levels of the feature pyramid, finest first."""
		return tuple(self.backbone(images).values())


class _Converted(nn.Module):
	"""Runs a peer's version of the backbone inside torchvision's model."""

	def __init__(self, run: Run, levels: list[str], dtype: torch.dtype) -> None:
		super().__init__()
		self._run = run
		self._levels = levels
		self._dtype = dtype

	def forward(self, images: Tensor) -> dict[str, Tensor]:
		return dict(zip(self._levels, self._run(images.to(self._dtype))))


def read(results: list[dict[str, Tensor]]) -> Outputs:
	"""Returns the boxes, scores and classes of the first image."""
	return [results[0][key] for key in ("boxes", "scores", "labels")]


def load(folder: Path) -> Workload:
	"""Returns the workload of the example's model on its held-out image with the most objects."""
	weights = assets.trained(folder, "fasterrcnn", "--classes", "91")
	trained, data = command.load(argparse.Namespace(weights=weights, data=None))
	model = trained.model
	size = (trained.size * 38 // 25, trained.size)
	busiest = sorted(data.held_out, key=lambda sample: -len(sample.objects))[:2]
	image, other = (to_tensor(sample.open().resize(size)).to(DEVICE) for sample in busiest)
	with torch.no_grad():
		batch = model.transform([image])[0].tensors
		levels = list(model.backbone(batch))

	def make_call(run: Run, types: Types) -> Call:
		rest = copy.deepcopy(model)
		rest.backbone = _Converted(run, levels, types.input)
		# Not `half()`, which would round the boxes to whole pixels.
		return torch.autocast(DEVICE.type, torch.float16, enabled=types.autocast)(lambda: read(rest([image])))

	core = Features(model.backbone).eval()
	return Workload(model, ([image],), core, (batch,), make_call, read, detects=True, samples=[([other],)])
