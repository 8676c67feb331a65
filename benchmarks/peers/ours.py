"""The routes through torch2trtkit."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch

import torch2trtkit

from .workload import TIMINGS, Runner, Workload


def engine_name(precision: str) -> str:
	"""Returns the file name of our engine in that precision."""
	return f"ours-{precision}.engine"


def load(workload: Workload, work: Path, precision: str = "fp16") -> Any:
	"""Loads our engine, and exports it first if it is not in `work`."""
	if not (path := work / engine_name(precision)).exists():
		samples = workload.calibration if precision == "int8" else workload.samples
		metric = workload.int8_metric if precision == "int8" else None
		cache = "TORCH2TRTKIT_CACHE" in os.environ  # else the time is that of a first export
		build = torch2trtkit.BuildOptions(timing_cache=work / TIMINGS, cache=cache)
		options = {"samples": samples, "precision": precision, "tolerance": metric, "build": build}
		axes = workload.dynamic_axes
		print(torch2trtkit.export_engine(workload.model, workload.args, path, dynamic_axes=axes, **options), flush=True)
	return torch2trtkit.load_engine(path)


def public_call(workload: Workload, work: Path, *, precision: str) -> Runner:
	"""Prepares the ordinary call of our engine."""
	engine = load(workload, work, precision)
	return Runner(partial(engine, *workload.args), workload.read, classify=engine)


def bound_call(workload: Workload, work: Path) -> Runner:
	"""Prepares the call that `bind` gives for our fp16 engine."""
	args = [torch.stack(arg) if isinstance(arg, list) else arg for arg in workload.args]  # a detector's images
	return Runner(load(workload, work).bind(*args), workload.read)
