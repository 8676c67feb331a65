"""Our engine as a server uses it: on batches of 32 from the host, and from several threads."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from .accuracy import exact
from .ours import load
from .workload import DEVICE, Outputs, Runner, Workload

RUNS = 48
"""The batches in one timed call, or the calls of one thread."""


def _joined(results: list[Outputs]) -> Outputs:
	return [tensor for outputs in results for tensor in outputs]


def batches(workload: Workload, work: Path, *, way: str) -> Runner:
	"""Prepares batches of 32: bound on the "gpu" and back to back, or from pageable memory by "map" or "host" calls."""
	engine = load(workload, work)
	# so many that the CPU's caches do not hold them
	images = [torch.randn(32, *workload.args[0].shape[1:]) for _ in range(1 if way == "gpu" else 12)]
	repeats = RUNS // len(images)
	expected = _joined([exact(workload.model, batch.to(DEVICE)) for batch in images]) * repeats
	run = engine.bind(images[0].to(DEVICE)) if way == "gpu" else None

	def call() -> list[Outputs]:
		if run:
			return [run() for _ in range(RUNS)]
		return list(engine.map(images * repeats) if way == "map" else map(engine, images * repeats))

	return Runner(call, _joined, runs=RUNS, expected=expected)


def threads(workload: Workload, work: Path, *, count: int, modules: int = 1, before: int = 0) -> Runner:
	"""Prepares `count` threads, each with its own input and stream, that wait for every result.

	`before` threads use the module first.
	"""
	engines = [load(workload, work) for _ in range(modules)]
	lanes = [(torch.randn_like(workload.args[0]), torch.cuda.Stream()) for _ in range(max(count, before))]
	expected = _joined([exact(workload.model, image) for image, _ in lanes[:count]])
	torch.cuda.synchronize()
	pool = ThreadPoolExecutor(len(lanes))

	def serve(number: int) -> Any:
		image, stream = lanes[number]
		with torch.inference_mode(), torch.cuda.stream(stream):
			for _ in range(RUNS):
				outputs = engines[number % modules](image)
				stream.synchronize()
		return outputs

	list(pool.map(serve, range(before)))
	return Runner(lambda: list(pool.map(serve, range(count))), _joined, runs=RUNS * count, expected=expected)
