"""Times calls on the GPU side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

ROUNDS = 10
CALLS = 200
Call = Callable[[], object]


def timings(call: Call, count: int) -> list[float]:
    """Makes `count` calls, and returns the milliseconds from before each until the GPU has finished it."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    return times


@torch.inference_mode()
def compare_times(baselines: Mapping[str, Call], others: Mapping[str, Call], count: int = CALLS) -> None:
    """Prints each call's time, and its speed-up over the fastest baseline. Each round makes `count` calls."""
    torch.backends.cudnn.benchmark = True
    calls = {**baselines, **others}
    for call in calls.values():
        timings(call, count)  # warm-up
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):  # interleaved, so that a drift in clocks touches all alike
        for name, call in calls.items():
            times[name] += timings(call, count)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {ROUNDS * count} calls each")
    fastest = min(baselines, key=lambda name: statistics.median(times[name]))
    for name, values in times.items():
        median = statistics.median(values)
        p99 = statistics.quantiles(values, n=100)[98]
        ratio = statistics.median(times[fastest]) / median
        print(f"{name:32} median {median:.3f} ms  p99 {p99:.3f} ms  {ratio:.1f}x {fastest}", flush=True)
