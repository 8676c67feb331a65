"""Times calls on the GPU side by side."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

import torch

ROUNDS = 10
CALLS = 200
Call = Callable[[], object]


def timings(call: Call, count: int, seconds: float = math.inf) -> list[float]:
	"""Makes `count` calls, or as many as start within `seconds`.

	Returns the milliseconds from before each until the GPU has finished it.
	"""
	times: list[float] = []
	end = time.perf_counter() + seconds
	while len(times) < count and (start := time.perf_counter()) < end:
		call()
		torch.cuda.synchronize()
		times.append((time.perf_counter() - start) * 1000)
	return times


@torch.inference_mode()
def compare_times(baselines: Mapping[str, Call], others: Mapping[str, Call], seconds: float = math.inf) -> None:
	"""Prints each call's times, and its speed-up over the fastest baseline. See `timings` for the length of a turn."""
	torch.backends.cudnn.benchmark = True
	calls = {**baselines, **others}
	for call in calls.values():
		timings(call, 3)  # these choose kernels and capture graphs
		timings(call, CALLS, seconds)
	times: dict[str, list[float]] = {name: [] for name in calls}
	for _ in range(ROUNDS):  # interleaved, so that a drift in clocks touches all alike
		for name, call in calls.items():
			times[name] += timings(call, CALLS, seconds)

	print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
	fastest = min(baselines, key=lambda name: statistics.median(times[name]))
	for name, values in times.items():
		median = statistics.median(values)
		p99 = statistics.quantiles(values, n=100, method="inclusive")[98]
		ratio = statistics.median(times[fastest]) / median
		tail = f"p99 {p99:.3f} ms, {p99 / median:.2f}x the median; slowest of {len(values)} {max(values):.3f} ms"
		print(f"{name:32} median {median:.3f} ms, {ratio:.2f}x {fastest}; {tail}", flush=True)


@torch.inference_mode()
def kernel_times(call: Call, calls: int = 10) -> list[tuple[float, float, str]]:
	"""Returns each kernel's milliseconds and launches in a call, and its name, slowest first.

	TensorRT's own profiler sees only whole regions.
	"""
	with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
		timings(call, calls)
	kernels = [event for event in profiler.key_averages() if event.device_type.name == "CUDA"]
	return sorted((k.device_time_total / 1e3 / calls, k.count / calls, k.key) for k in kernels)[::-1]
