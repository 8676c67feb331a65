"""Times ResNet-18 from host memory to host memory, on tensors and in a process that cannot import torch.

python -m benchmarks.without_torch FOLDER
"""

import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

import torch2trtkit

ENGINES = {"dynamic.engine": (1, 8), "polygraphy.plan": (1,)}
"""The batch sizes for each."""


def build(folder: Path) -> None:
	"""Exports the dynamic engine, and has Polygraphy build a plan of its ONNX file, unless they are there."""
	import torch
	import torchvision

	from .peers import plain

	engine, plan = (folder / name for name in ENGINES)
	if not engine.exists():
		model = torchvision.models.resnet18().eval()
		axes = {"x": {0: (1, 8, 8)}}
		torch2trtkit.export_engine(model, torch.randn(1, 3, 224, 224), engine, dynamic_axes=axes, precision="fp16")
	if not plan.exists():
		network = plain.libraries()[1].network_from_onnx_path(f"{engine}.onnx")
		plan.write_bytes(plain.build(network, folder / "kernels.timings"))


def measure(folder: Path, layer: str) -> None:
	"""Prints the median time of each engine, and the sum of its result, by which the two layers can be compared."""
	if layer == "numpy":
		sys.modules["torch"] = None
	for name, batches in ENGINES.items():
		engine = torch2trtkit.load_engine(folder / name)
		for batch in batches:
			x = np.random.default_rng(0).random((batch, 3, 224, 224), np.float32)
			x = x if layer == "numpy" else sys.modules["torch"].from_numpy(x)
			ms = 1000 * statistics.median(timeit.repeat(lambda e=engine, x=x: e(x), number=1, repeat=1000)[200:])
			print(f"{layer:6}{name:16} batch {batch}: {ms:.3f} ms, sum {float(engine(x).sum()):.3f}", flush=True)


if __name__ == "__main__":
	if len(sys.argv) == 3:
		measure(Path(sys.argv[1]), sys.argv[2])
	else:
		build(Path(sys.argv[1]))
		for layer in ("torch", "numpy") * 2:
			subprocess.run([sys.executable, "-m", __spec__.name, sys.argv[1], layer], check=True)
