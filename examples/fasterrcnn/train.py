"""Fine-tunes torchvision's Faster R-CNN, on the GPU if there is one.

python -m examples.fasterrcnn.train [--data FOLDER] [--start coco|detr|imagenet|FILE]
"""

import argparse
import os
import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.ops import clip_boxes_to_image, remove_small_boxes
from torchvision.transforms.functional import pil_to_tensor

from ..common.command import positive, run
from ..common.errors import InputError
from ..common.frames import DEVICE
from ..common.weights import require_replaceable
from . import command
from .folder import Folder, Sample, read_folder
from .generate import find_data
from .model import STOCK, Trained, build, load_start, load_weights, save_weights

STEPS = 400
BATCH = 4
RATE = 3e-4


class FlippedDataset(torch.utils.data.Dataset[tuple[Tensor, dict[str, Tensor]]]):
	"""A training set of `length` random samples, half of them mirrored. An item depends on its index alone."""

	def __init__(self, samples: Sequence[Sample], length: int) -> None:
		self.samples = samples
		self.length = length

	def __len__(self) -> int:
		return self.length

	def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
		rng = random.Random(index)
		sample = rng.choice(self.samples)
		pixels = pil_to_tensor(sample.open())
		objects = [one for one in sample.objects if not one.is_crowd]
		boxes = clip_boxes_to_image(torch.tensor([one.box for one in objects]).view(-1, 4), pixels.shape[1:])
		labels = torch.tensor([one.category + 1 for one in objects], dtype=torch.int64)
		if rng.random() < 0.5:
			pixels = pixels.flip(2)
			boxes[:, [0, 2]] = pixels.shape[2] - boxes[:, [2, 0]]
		visible = remove_small_boxes(boxes, 1)
		return pixels, {"boxes": boxes[visible], "labels": labels[visible]}


def train(
	folder: Folder,
	weights: Path,
	start: str | None,
	backbone: str = STOCK,
	steps: int = STEPS,
	batch: int = BATCH,
	rate: float = RATE,
	classes: int | None = None,
) -> Trained:
	"""Fine-tunes a model from `start`, saves it to `weights`, and returns it in eval mode.

	`classes` is the number of the head's outputs, by default the data's classes and the background.
	"""
	require_replaceable(weights)
	if not any(sample.objects for sample in folder.train):
		raise InputError("no labelled image is left to train on once some are held out.")
	if classes is not None and classes <= len(folder.names):
		raise InputError(f"--classes is {classes}, but the data has {len(folder.names)} and the background.")
	torch.manual_seed(0)
	model = build(backbone, classes or len(folder.names) + 1)
	on_gpu = DEVICE.type == "cuda"
	load_start(model, backbone, start or ("detr" if backbone == STOCK else "imagenet"))
	model.to(DEVICE).train()
	for module in model.modules():
		if isinstance(module, nn.BatchNorm2d):  # the batches are too small for statistics
			module.eval().requires_grad_(False)
	optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], fused=True)
	schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps + 20, pct_start=0.15)
	scaler = torch.amp.GradScaler(DEVICE.type, init_scale=256, enabled=on_gpu)
	workers = min(4, (os.cpu_count() or 1) - 1) if on_gpu else 0
	loader = torch.utils.data.DataLoader(
		FlippedDataset(folder.train, steps * batch), batch, num_workers=workers, collate_fn=list
	)

	print(f"training on {len(folder.train)} images of {len(folder.names)} classes, on {DEVICE}")
	began = time.perf_counter()
	for step, items in enumerate(loader, 1):
		images = [pixels.to(DEVICE) / 255 for pixels, _ in items]
		targets = [{key: value.to(DEVICE) for key, value in target.items()} for _, target in items]
		with torch.autocast(DEVICE.type, enabled=on_gpu):
			loss = torch.stack(list(model(images, targets).values())).sum()
		optimizer.zero_grad()
		scaler.scale(loss).backward()
		scaler.unscale_(optimizer)
		nn.utils.clip_grad_norm_(model.parameters(), 1)
		scaler.step(optimizer)
		scaler.update()
		schedule.step()
		if step % max(1, steps // 10) == 0:
			print(f"step {step:5} of {steps}  loss {loss.item():7.3f}  {time.perf_counter() - began:.0f} s", flush=True)
	save_weights(Trained(model, backbone, folder.names), weights)
	return load_weights(weights)


def add_start(parser: argparse.ArgumentParser) -> None:
	"""Adds the --start option, which names the pretrained weights to begin with."""
	starts = "torchvision's COCO weights, DETR's backbone, timm's ImageNet ResNet, or a file with a ResNet's weights"
	parser.add_argument("--start", metavar="coco|detr|imagenet|FILE", help=f"{starts}; default: detr for ResNet-50")


def main() -> None:
	"""Fine-tunes on the data set that the command line names."""
	parser = command.new_parser(__doc__, "data", "weights")
	add_start(parser)
	parser.add_argument("--steps", type=positive, default=STEPS, help="default: %(default)s")
	parser.add_argument("--batch", type=positive, default=BATCH, help="default: %(default)s")
	parser.add_argument("--classes", type=positive, help="the head's outputs; default: the data's and the background")
	given = parser.parse_args()
	folder = read_folder(find_data(given.data, given.weights.parent, 800))
	train(folder, given.weights, given.start, steps=given.steps, batch=given.batch, classes=given.classes)
	print(f"wrote {given.weights}")


if __name__ == "__main__":
	run(main)
