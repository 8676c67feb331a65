"""Times torch.compile's backends on a ResNet-18 at batch 1 that branches on a value in its middle.

python -m benchmarks.compiled [--compile-python PYTHON]

Both compute in fp16. Each row is a process of its own. Ours runs twice on a new cache.
The target is 3 times the fastest eager PyTorch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from unittest import mock

import torch
import torchvision

from benchmarks.timing import compare_times


class Branching(torch.nn.Module):
	"""ResNet-18 with random weights, and a line that no engine can hold after its second stage."""

	def __init__(self) -> None:
		super().__init__()
		*layers, self.head = torchvision.models.resnet18().children()
		self.first = torch.nn.Sequential(*layers[:6])
		self.second = torch.nn.Sequential(*layers[6:])

	def forward(self, x: torch.Tensor) -> torch.Tensor:
		"""Returns the scores."""
		x = self.first(x)
		if x.max() > 1:
			x = x / 2
		return self.head(self.second(x).flatten(1))


@torch.inference_mode()
def measure(model: torch.nn.Module, backend: str) -> None:
	"""Prints the first call's time, the later calls' times, and the error on a new input."""
	x = torch.randn(1, 3, 224, 224, device="cuda")
	start = time.perf_counter()
	if backend == "inductor":
		compiled = torch.autocast("cuda")(torch.compile(model.forward, mode="reduce-overhead"))
		compiled(x)
	else:
		from torch2trtkit.backend import client

		compiled = torch.compile(model, backend=backend, options={"precision": "fp16"})
		with mock.patch.object(client, "build", wraps=client.build) as build:
			compiled(x)
		print(f"{build.call_count} builds")
	print(f"the first call took {time.perf_counter() - start:.1f} s")
	baselines = {"eager fp32": lambda: model(x), "eager autocast": torch.autocast("cuda")(lambda: model(x))}
	compare_times(baselines, {backend: lambda: compiled(x)}, seconds=0.05)
	expected = model(x.normal_())
	print(f"the result is off by {(compiled(x) - expected).norm() / expected.norm():.1e}")


def main() -> None:
	"""Runs one backend, or starts a process for each row."""
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("--backend", choices=("torch2trtkit", "inductor"), help="measure only this one")
	parser.add_argument("--compile-python", default=sys.executable, help="one that has Triton, for inductor")
	arguments = parser.parse_args()
	if arguments.backend:
		torch.manual_seed(0)
		return measure(Branching().eval().cuda(), arguments.backend)
	with tempfile.TemporaryDirectory() as cache:
		for python, backend in [(sys.executable, "torch2trtkit")] * 2 + [(arguments.compile_python, "inductor")]:
			command = [python, "-m", "benchmarks.compiled", "--backend", backend]
			subprocess.run(command, check=True, env=os.environ | {"TORCH2TRTKIT_CACHE": cache})


if __name__ == "__main__":
	main()
