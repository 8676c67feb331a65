"""Times Faster R-CNN at 800 x 1216, from a list of images to a list of results.

python -m benchmarks.fasterrcnn ENGINE [--seeded]

The targets are 5 times the fastest eager PyTorch, and a 99th percentile within 1.3 times the median. If ENGINE is not
there, it is exported in fp16 with default settings.
"""

import random
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import to_tensor

from benchmarks.export_cost import scale_heads
from benchmarks.timing import compare_times, kernel_times
from examples.common.command import positive, run
from examples.common.shapes import scene
from examples.fasterrcnn import command
from examples.fasterrcnn.model import DEVICE, STOCK, build
from torch2trtkit import export_engine, load_engine

SIZE = (1216, 800)
KERNELS = 20


@torch.no_grad()
def seeded() -> tuple[nn.Module, list[Tensor]]:
	"""Returns the stock model with random weights, and four images on which it has hundreds of candidates."""
	torch.manual_seed(0)
	scenes = (to_tensor(scene(random.Random(seed), SIZE[0])[0].resize(SIZE)) for seed in range(4))
	images = [(0.8 * image + 0.2 * torch.rand(image.shape)).to(DEVICE) for image in scenes]
	model = build(STOCK, 91).eval().to(DEVICE)
	for name, weight in model.named_parameters():
		if name.endswith("bn3.weight"):  # damped branches do not magnify rounding
			weight.fill_(0.2)
	torch.optim.swa_utils.update_bn([model.transform(images[:1])[0].tensors], model.backbone.body)
	scale_heads(model, images[0])
	model.roi_heads.box_predictor.cls_score.bias[0] += 5  # most regions are background
	return model, images


def memory_in_use() -> float:
	"""Returns the memory in use on the whole GPU, in GB."""
	torch.cuda.synchronize()
	free, total = torch.cuda.mem_get_info()
	return (total - free) / 1e9


@torch.inference_mode()
def measure(model: Any, path: Path, images: list[Tensor]) -> None:
	"""Prints the engine's memory, its times against PyTorch's at batches 1 and 4, and its slowest kernels."""
	before = memory_in_use()
	engine = load_engine(path)
	for batch in sorted({1, 4, len(images)}):
		for _ in range(3):  # the second call captures a CUDA graph
			engine(images[:batch])
		print(f"the engine takes {memory_in_use() - before:.2f} GB once it has run batch {batch}")
	found = [[len(runner([image])[0]["boxes"]) for image in images] for runner in (engine, model)]
	print(f"from {model.rpn.post_nms_top_n()} proposals the engine finds {found[0]} objects, and PyTorch {found[1]}")
	for batch in (1, 4):
		print(f"batch {batch}")
		eager = partial(model, images[:batch])
		baselines = {"eager fp32": eager, "eager autocast": torch.autocast("cuda")(eager)}
		compare_times(baselines, {"engine": partial(engine, images[:batch])}, seconds=0.2)
	kernels = kernel_times(partial(engine, images[:1]))  # last, as the profiler slows later launches
	print(f"the kernels take {sum(ms for ms, _, _ in kernels):.3f} ms at batch 1; the slowest are")
	for ms, launches, name in kernels[:KERNELS]:
		print(f"{ms:.3f} ms {launches:4.0f}x {name[:100]}")


def main() -> None:
	"""Measures the engine that the command line names."""
	parser = command.new_parser(__doc__, "data", "weights")
	parser.add_argument("engine", type=Path)
	parser.add_argument("--seeded", action="store_true", help="random weights, in place of the example's")
	parser.add_argument("--batch", type=positive, default=1, help="the most images in one run of a new engine")
	arguments = parser.parse_args()
	if arguments.seeded:
		model, images = seeded()
	else:
		trained, folder = command.load(arguments)
		model = trained.model
		busiest = sorted(folder.held_out, key=lambda sample: -len(sample.objects))[:8]
		images = [to_tensor(sample.open().resize(SIZE)).to(DEVICE) for sample in busiest]
	print(f"weights: {'random, from a seed' if arguments.seeded else arguments.weights}")
	if not arguments.engine.exists():
		axes = {"images": {0: (1, 1, arguments.batch)}} if arguments.batch > 1 else None
		print(export_engine(model, (images[:1],), arguments.engine, dynamic_axes=axes, precision="fp16"))
	measure(model, arguments.engine, images)


if __name__ == "__main__":
	run(main)
