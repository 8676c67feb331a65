"""Times an engine. Runs in the worker."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Callable

import numpy as np

from ..errors import ExportError
from . import cuda
from .device import Runner, open_plan, stored_inputs
from .plan import Plan

_FEWEST_RUNS = 20
_PROFILED_RUNS = 20
_RACE_SECONDS = 0.5
_RUNS_A_TURN = 4


def measure(request: Mapping[str, Any]) -> dict[str, Any]:
	"""Measures the latency, throughput and memory of the request's engine, and on request each layer's time.

	Uses the request's stored inputs if it has some, and otherwise makes them up for its `shapes`.
	"""
	free = cuda.free_memory(0) if cuda.describe(0)[0] else 0
	plan = open_plan(request)
	plan.require_plain_tensors("Time this engine with trtexec.")
	if request["inputs"]:
		profile = request["profiles"][0]
		inputs = stored_inputs(request, 0)
	else:
		profile, shapes = _choose_shapes(plan, request["shapes"])
		inputs = {name: _made_up(shape, plan.dtypes[name]) for name, shape in shapes.items()}
	result = _time(plan, profile, inputs, request["capturable"], request["seconds"], free)
	return {
		"shapes": {name: list(array.shape) for name, array in inputs.items()},
		**result,
		"layers": _layers(plan, profile, inputs) if request["layers"] else [],
	}


def race(request: Mapping[str, Any]) -> list[float]:
	"""Returns the least milliseconds that a run of each of the request's engines takes, on made-up inputs.

	They take short turns by the GPU's own clock, so that other work on it seldom spoils every turn of one engine.
	"""
	launches = {}
	for path in dict.fromkeys(request["engines"]):
		plan = open_plan({**request, "engine": path})
		inputs = {name: _made_up(opt, plan.dtypes[name]) for name, (_, opt, _) in plan.ranges(0).items()}
		launches[path] = _launcher(plan, 0, inputs, capturable=True)
	clock = cuda.Clock()
	least = dict.fromkeys(launches, math.inf)
	end = time.perf_counter() + _RACE_SECONDS
	turns = 0
	while time.perf_counter() < end or turns < _FEWEST_RUNS:
		turns += 1
		for path, (runner, launch, _) in launches.items():
			launch()  # keeps the GPU busy while the turn is queued
			least[path] = min(least[path], clock.measure(runner.stream, [launch] * _RUNS_A_TURN) / _RUNS_A_TURN)
	return [least[path] for path in request["engines"]]


def _choose_shapes(plan: Plan, given: Mapping[str, Sequence[int]]) -> tuple[int, dict[str, Sequence[int]]]:
	"""Returns a profile that holds the given shapes, best as its `opt`, and all shapes. The rest get its `opt`."""
	lines = []
	every = plan.profiles()
	misses = [any(opt != list(given.get(name, opt)) for name, (_, opt, _) in ranges.items()) for ranges in every]
	for profile in sorted(range(len(every)), key=misses.__getitem__):
		ranges = every[profile]
		if all(name in ranges and _within(shape, ranges[name]) for name, shape in given.items()):
			return profile, {name: given.get(name, opt) for name, (_, opt, _) in ranges.items()}
		lines.append(", ".join(f"{name} from {low} to {high}" for name, (low, _, high) in ranges.items()))
	raise ExportError("the engine takes no such inputs.", *lines, remedy="Change --shapes to fit one of those lines.")


def _within(shape: Sequence[int], corners: Sequence[Sequence[int]]) -> bool:
	low, _, high = corners
	return len(shape) == len(low) and all(a <= size <= b for a, size, b in zip(low, shape, high))


def _made_up(shape: Sequence[int], dtype: str) -> np.ndarray:
	"""Returns random floats, or zeros of any other type.

	Floats that are zero would run faster than real ones. For an integer, 0 is the one index that is always valid.
	"""
	floats = dtype.startswith("float")
	return np.asarray(np.random.default_rng(0).random(shape) if floats else np.zeros(shape), dtype)


def _launcher(
	plan: Plan, profile: int, inputs: Mapping[str, np.ndarray], capturable: bool
) -> tuple[Runner, Callable[[], None], bool]:
	"""Returns a runner that holds the inputs, what starts a run of it, and whether that is a CUDA graph."""
	# Nothing reads the outputs, so those whose size depends on the data may keep their memory from run to run.
	runner = Runner(plan, lru_cache(maxsize=None)(cuda.Memory), replays=capturable)
	runner.load(profile, inputs)
	runner.enqueue()
	runner.stream.synchronize()
	launch = runner.enqueue
	graphed = capturable and plan.rtx
	if capturable and not plan.rtx:
		with contextlib.suppress(ExportError):
			launch = partial(cuda.Graph(runner.stream, runner.enqueue).launch, runner.stream.handle)
			graphed = True
	return runner, launch, graphed


def _time(
	plan: Plan, profile: int, inputs: Mapping[str, np.ndarray], capturable: bool, seconds: float, free: int
) -> dict[str, Any]:
	runner, launch, graphed = _launcher(plan, profile, inputs, capturable)
	_latencies(launch, runner.stream, seconds / 2)  # until the clocks are up, and RTX has specialized its kernels
	times = _latencies(launch, runner.stream, seconds)
	start = time.perf_counter()
	for _ in times:
		launch()
	runner.stream.synchronize()
	per_second = len(times) / (time.perf_counter() - start)
	percentiles = dict(zip(("min", "median", "p90", "p99", "max"), np.percentile(times, [0, 50, 90, 99, 100]).tolist()))
	return {
		"cuda_graph": graphed,
		"runs": len(times),
		"latency_ms": percentiles,
		"runs_per_second": per_second,
		"memory_bytes": {"total": max(free - cuda.free_memory(0), 0), "scratch": plan.scratch_bytes},
	}


def _latencies(launch: Callable[[], None], stream: cuda.Stream, seconds: float) -> list[float]:
	times: list[float] = []
	end = time.perf_counter() + seconds
	while (start := time.perf_counter()) < end or len(times) < _FEWEST_RUNS * min(2 * seconds, 1):
		launch()
		stream.synchronize()
		times.append((time.perf_counter() - start) * 1000)
	return times


def _layers(plan: Plan, profile: int, inputs: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
	"""Returns each layer's mean time over plain launches, and what TensorRT knows of its origin."""
	trt = plan.library.trt
	totals: dict[str, float] = defaultdict(float)

	class Profiler(trt.IProfiler):  # type: ignore[name-defined]
		def report_layer_time(self, name: str, ms: float) -> None:
			totals[name] += ms

	runner = Runner(plan)
	runner.load(profile, inputs)
	runner.enqueue()
	runner.context.profile_with(Profiler())
	for _ in range(_PROFILED_RUNS):
		runner.enqueue()
		runner.stream.synchronize()
	origins = {}
	with contextlib.suppress(ValueError, KeyError, TypeError):  # an engine built without details has only names
		text = plan.engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
		origins = {layer["Name"]: layer.get("Metadata", "") for layer in json.loads(text)["Layers"] if "Name" in layer}
	return [{"name": name, "ms": ms / _PROFILED_RUNS, "origin": origins.get(name, "")} for name, ms in totals.items()]
