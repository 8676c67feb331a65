"""Trains YOLOv4-tiny from scratch, on the GPU if there is one.

python -m examples.yolov4tiny.train [--data FOLDER]
"""

import argparse
import os
import time
from pathlib import Path

import torch

from ..common.command import positive, run
from ..common.errors import InputError
from ..common.frames import DEVICE
from ..common.weights import require_replaceable
from . import command
from .folder import Folder, read_folder
from .generate import find_data
from .images import AugmentedDataset
from .loss import yolo_loss
from .model import SIZE, STRIDES, YoloV4Tiny
from .weights import load_weights, save_weights

STEPS = 600
BATCH = 32


def train(folder: Folder, weights: Path, size: int = SIZE, steps: int = STEPS, batch: int = BATCH) -> YoloV4Tiny:
	"""Trains a new network on the folder, saves it to `weights`, and returns it in eval mode."""
	require_replaceable(weights)
	if not any(sample.labels for sample in folder.train):
		raise InputError("no labelled image is left to train on once some are held out.")
	torch.manual_seed(0)
	on_gpu = DEVICE.type == "cuda"
	network = YoloV4Tiny(folder.names, size).to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
	optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
	schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps + 20, pct_start=0.15)
	scaler = torch.amp.GradScaler(DEVICE.type, init_scale=256, enabled=on_gpu)
	workers = min(12, (os.cpu_count() or 1) - 1) if on_gpu else 0
	dataset = AugmentedDataset(folder.train, size, steps * batch)
	loader = torch.utils.data.DataLoader(dataset, batch, num_workers=workers, pin_memory=on_gpu)

	print(f"training on {len(folder.train)} images of {len(folder.names)} classes, on {DEVICE}")
	start = time.perf_counter()
	for step, (pixels, targets) in enumerate(loader, 1):
		images = (pixels.to(DEVICE, non_blocking=True) / 255).contiguous(memory_format=torch.channels_last)
		with torch.autocast(DEVICE.type, enabled=on_gpu):
			logits = network(images)
		loss = yolo_loss(network, logits.float(), targets.to(DEVICE, non_blocking=True))
		optimizer.zero_grad()
		scaler.scale(loss).backward()
		scaler.step(optimizer)
		scaler.update()
		schedule.step()
		if step % max(1, steps // 10) == 0:
			print(f"step {step:5} of {steps}  loss {loss.item():7.2f}  {time.perf_counter() - start:.0f} s", flush=True)
	save_weights(network, weights)
	return load_weights(weights)


def image_size(text: str) -> int:
	"""Reads the --size argument, which must be a multiple of the largest stride."""
	if positive(text) % max(STRIDES):
		raise argparse.ArgumentTypeError(f"{text} is not a multiple of {max(STRIDES)}")
	return int(text)


def main() -> None:
	"""Trains on the data set that the command line names."""
	parser = command.new_parser(__doc__, "data", "weights", "trains")
	parser.add_argument("--size", type=image_size, default=SIZE, help="the side of the input; default: %(default)s")
	parser.add_argument("--steps", type=positive, default=STEPS, help="default: %(default)s")
	parser.add_argument("--batch", type=positive, default=BATCH, help="default: %(default)s")
	arguments = parser.parse_args()
	folder = read_folder(find_data(arguments.data, arguments.weights.parent, arguments.size))
	train(folder, arguments.weights, arguments.size, arguments.steps, arguments.batch)
	print(f"wrote {arguments.weights}")


if __name__ == "__main__":
	run(main)
