"""One route's time and error."""

import statistics
from dataclasses import replace

import torch

from benchmarks.timing import ROUNDS, timings

from . import accuracy
from .results import Row
from .workload import Runner, Workload


class Reference:
    """The model's outputs and top-1 classes in exact fp32, which every route is compared with."""

    def __init__(self, workload: Workload) -> None:
        self.detects = workload.detects
        self.held_out = [*workload.held_out, *workload.new_crops]
        with torch.no_grad(), accuracy.without_tf32():
            self.outputs = workload.read(workload.model(*workload.args))
            self.classes = accuracy.top1(workload.core, self.held_out) if self.held_out else None


@torch.inference_mode()
def measure(row: Row, runner: Runner, reference: Reference, calls: int) -> Row:
    """Times a route, and returns `row` with its times and its error.

    The error is taken after the timing, so it is that of the CUDA graph wherever a graph was timed.
    """
    timings(runner.call, calls)  # warm-up
    times = timings(runner.call, ROUNDS * calls)
    median = statistics.median(times)
    p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
    row = replace(row, status="measured", note=runner.note, calls=len(times), median_ms=median, p99_ms=p99)

    outputs = runner.read(runner.call())
    if reference.detects:
        row.detections = len(reference.outputs[0])
        row.error, row.unmatched = accuracy.detection_error(reference.outputs, outputs)
    else:
        row.error = accuracy.error(reference.outputs, outputs)
    if reference.classes is not None and runner.classify:
        same = accuracy.top1(runner.classify, reference.held_out) == reference.classes
        row.top1, row.top1_new_crops = same.view(2, -1).float().mean(1).tolist()
        row.crops = len(same) // 2
    return row
