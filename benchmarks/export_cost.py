"""Measures the time, memory and test vectors of an fp16 export, up to TensorRT's build. One model a process.

python -m benchmarks.export_cost resnet18|minilm|fasterrcnn [--length N]
"""

import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from examples.common.command import script_parser
from torch2trtkit import export_onnx

SENTENCES = ["An engine is built for one GPU.", "The cat slept on the warm windowsill for most of the afternoon."]
Arguments = dict[str, Any]


def resnet18() -> Arguments:
	"""Returns the arguments that export ResNet-18 as its example does."""
	from examples import resnet18

	model, images = resnet18.load(resnet18.default_photos())
	return {"model": model, "args": images[:1], "samples": [images], "dynamic_axes": {"x": {0: (1, 8, 32)}}}


def minilm(length: int) -> Arguments:
	"""Returns the arguments that export MiniLM for up to `length` tokens."""
	from transformers import AutoModel, AutoTokenizer

	name = "sentence-transformers/all-MiniLM-L6-v2"
	tokens = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
	axes = {key: {0: (1, 8, 32), 1: (1, 64, length)} for key in tokens}
	return {"model": AutoModel.from_pretrained(name), "args": (), "kwargs": tokens, "dynamic_axes": axes}


def fasterrcnn() -> Arguments:
	"""Returns the arguments that export Faster R-CNN as its example does, with seeded heads on DETR's backbone."""
	from torchvision.transforms.functional import to_tensor

	from examples.common.shapes import scene
	from examples.fasterrcnn.model import STOCK, build, load_start

	images = [to_tensor(scene(random.Random(seed), side)[0]) for seed, side in enumerate((800, 600, 880, 700))]
	torch.manual_seed(0)
	model = build(STOCK, 91).eval()
	load_start(model, STOCK, "detr")
	scale_heads(model, images[0])
	return {
		"model": model,
		"args": (images[:1],),
		"samples": [([image],) for image in images[1:]],
		"dynamic_axes": {"images": {0: (1, 4, 8), 2: (400, 800, 1333), 3: (400, 1216, 1333)}},
	}


@torch.no_grad()
def scale_heads(model: Any, image: Tensor) -> None:
	"""Scales Faster R-CNN's untrained heads so that their outputs on `image` have usual standard deviations."""
	first = model.rpn.head
	second = model.roi_heads.box_predictor
	spreads = {first.cls_logits: 1.0, first.bbox_pred: 0.1, second.cls_score: 1.0, second.bbox_pred: 0.5}

	def scale(layer: Any, _: Any, output: Tensor) -> Tensor:
		factor = spreads[layer] / output.std()
		layer.weight *= factor
		layer.bias *= factor
		hooks[layer].remove()
		return output * factor

	hooks = {layer: layer.register_forward_hook(scale) for layer in spreads}
	model([image])


def measure(arguments: Arguments, path: Path) -> None:
	"""Exports a model to `path`, and prints the report and what the export cost."""
	wall = time.perf_counter()
	cpu = time.process_time()
	result = export_onnx(**arguments, path=path, precision="fp16", target="rtx")
	wall = time.perf_counter() - wall
	cpu = time.process_time() - cpu
	peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
	vectors = Path(f"{path}.npz").stat().st_size
	print(result)
	print(f"{wall:.0f} s, {cpu:.0f} s of CPU, peak memory {peak / 1e9:.2f} GB, test vectors {vectors / 1e6:.1f} MB")


def main() -> None:
	"""Measures the export of the model that the command line names."""
	parser = script_parser(__doc__)
	parser.add_argument("model", choices=["resnet18", "minilm", "fasterrcnn"])
	parser.add_argument("--length", type=int, default=256, help="MiniLM's longest input; the model card's is 256")
	given = parser.parse_args()
	models = {"resnet18": resnet18, "minilm": lambda: minilm(given.length), "fasterrcnn": fasterrcnn}
	with tempfile.TemporaryDirectory() as folder:
		measure(models[given.model](), Path(folder, "model.onnx"))


if __name__ == "__main__":
	main()
