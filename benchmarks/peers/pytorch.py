"""The routes that stay in PyTorch."""

import copy
import importlib.util
from pathlib import Path

import torch

from .workload import FLOAT, HALF, NotAvailable, Runner, Workload


def eager_fp32(workload: Workload, work: Path) -> Runner:
	"""Prepares the call of the model as it is."""
	return Runner(workload.make_call(workload.core, FLOAT), classify=workload.core)


def eager_fp16(workload: Workload, work: Path) -> Runner:
	"""Prepares the call of the model with its core in fp16."""
	half = copy.deepcopy(workload.core).half()
	return Runner(workload.make_call(half, HALF), classify=lambda images: half(images.half()))


def compiled(workload: Workload, work: Path) -> Runner:
	"""Prepares the call of the model with its core in fp16 under torch.compile's "reduce-overhead" mode."""
	if importlib.util.find_spec("triton") is None:
		raise NotAvailable("torch.compile needs Triton; name a Python that has it with --compile-python")
	from torch._dynamo.utils import counters

	call = workload.make_call(torch.compile(copy.deepcopy(workload.core).half(), mode="reduce-overhead"), HALF)
	with torch.inference_mode():
		for _ in range(3):  # to compile, to record the graph, and to replay it
			call()
	skipped = counters["inductor"]["cudagraph_skips"]
	return Runner(call, note=f"{skipped} regions ran without a CUDA graph" if skipped else "")
