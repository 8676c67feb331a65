"""Times one call at batch 1, Python included: the engine of examples.resnet18 against eager PyTorch.

python -m benchmarks.latency [--engine PATH] [PHOTO ...]
"""

import copy
import statistics
import time
from collections.abc import Callable

import torch

from examples import resnet18
from torch2trtkit import load_engine

ROUNDS, CALLS = 10, 200


def timings(call: Callable[[], object]) -> list[float]:
    """Milliseconds from before each call until the GPU has finished it."""
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    return times


@torch.inference_mode()
def main() -> None:
    arguments = resnet18.parse_arguments(__doc__)
    model, images = resnet18.load(arguments.photos)
    model, x = model.cuda(), images[:1].cuda()
    half, x_half = copy.deepcopy(model).half(), x.half()
    engine, plain = load_engine(arguments.engine), load_engine(arguments.engine, max_graphs=0)
    torch.backends.cudnn.benchmark = True
    calls = {
        "eager fp32": lambda: model(x),
        "eager fp16": lambda: half(x_half),
        "engine, max_graphs=0": lambda: plain(x),
        "engine": lambda: engine(x),
    }
    for call in calls.values():
        timings(call)  # warm-up
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):  # interleaved, so that a drift in clocks touches all alike
        for name, call in calls.items():
            times[name] += timings(call)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {ROUNDS * CALLS} calls each")
    baseline = min(statistics.median(times[name]) for name in ("eager fp32", "eager fp16"))
    for name, values in times.items():
        median, p99 = statistics.median(values), statistics.quantiles(values, n=100)[98]
        print(f"{name:22} median {median:.3f} ms  p99 {p99:.3f} ms  {baseline / median:.1f}x the faster eager")


if __name__ == "__main__":
    main()
