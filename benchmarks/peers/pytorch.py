"""The routes that stay in PyTorch."""

import copy
import importlib.util
from pathlib import Path

import torch

from .subject import FLOAT, HALF, NotAvailable, Runner, Subject


def eager_fp32(subject: Subject, work: Path) -> Runner:
    return Runner(subject.around(subject.core, FLOAT), classify=subject.core)


def eager_fp16(subject: Subject, work: Path) -> Runner:
    half = copy.deepcopy(subject.core).half()
    return Runner(subject.around(half, HALF), classify=lambda images: half(images.half()))


def compiled(subject: Subject, work: Path) -> Runner:
    if importlib.util.find_spec("triton") is None:
        raise NotAvailable("torch.compile needs Triton; name a Python that has it with --compile-python")
    from torch._dynamo.utils import counters

    call = subject.around(torch.compile(copy.deepcopy(subject.core).half(), mode="reduce-overhead"), HALF)
    with torch.inference_mode():
        for _ in range(3):  # to compile, to record the graph, and to replay it
            call()
    skipped = counters["inductor"]["cudagraph_skips"]
    return Runner(call, note=f"{skipped} regions ran without a CUDA graph" if skipped else "")
