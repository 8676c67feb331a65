"""YOLOv4-tiny. A peer converts the network and its decoding, and leaves NMS to torchvision."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert

from benchmarks.timing import Call
from examples.common.pictures import as_frame, open_image
from examples.yolov4tiny import command
from examples.yolov4tiny.model import Detector, YoloV4Tiny
from torch2trtkit.modules import NMS

from . import assets
from .workload import DEVICE, Outputs, Run, Types, Workload


class Decoded(nn.Module):
	"""The network and its decoding without NMS, which is the part that a peer converts."""

	def __init__(self, network: YoloV4Tiny) -> None:
		super().__init__()
		self.network = network

	def forward(self, images: Tensor) -> Outputs:
		"""Returns boxes, [B, N, 4], and scores, [B, N, classes]."""
		return self.network.decode(self.network(images))


class _Suppressed(Decoded):
	"""The example's detector without its resizing, as every route is given the network's own input."""

	def __init__(self, detector: Detector) -> None:
		super().__init__(detector.network)
		self.nms = detector.nms

	def forward(self, images: Tensor) -> Outputs:
		return self.nms(*super().forward(images))


def with_torchvision(run: Run, nms: NMS, image: Tensor) -> Outputs:
	"""Returns the boxes, scores and classes that torchvision's NMS, set as `nms` is, keeps of `run(image)`."""
	boxes, scores = (part[0] for part in run(image))
	index, classes = torch.where(scores > nms.score_threshold)
	boxes = box_convert(boxes[index].float(), "cxcywh", "xyxy")
	scores = scores[index, classes].float()
	kept = batched_nms(boxes, scores, classes, nms.iou_threshold)[: nms.max_detections]
	return boxes[kept], scores[kept], classes[kept]


def read(detections: Outputs) -> Outputs:
	"""Returns the boxes, scores and classes of the first image."""
	count, *parts = detections
	rows = int(count)
	return [part[0, :rows] for part in parts]


def load(folder: Path) -> Workload:
	"""Returns the workload of the example's detector on its held-out image with the most objects."""
	network, data = command.load(argparse.Namespace(weights=assets.trained(folder, "yolov4tiny"), data=None))
	busiest = sorted(data.held_out, key=lambda sample: -len(sample.labels))[:4]
	detector = Detector(network).to(DEVICE)
	frames = (as_frame(open_image(sample.image)).to(DEVICE) for sample in busiest)
	image, *others = (detector.preprocess(frame).contiguous() for frame in frames)

	def make_call(run: Run, types: Types) -> Call:
		return partial(with_torchvision, run, detector.nms, image.to(types.input))

	model = _Suppressed(detector).eval()
	return Workload(model, (image,), Decoded(network).eval(), (image,), make_call, read, detects=True, samples=others)
