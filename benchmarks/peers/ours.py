"""The routes through torch2trtkit."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

import torch2trtkit

from .workload import TIMINGS, NotAvailable, Runner, Workload


def engine_name(precision: str) -> str:
    """Returns the file name of our engine in that precision."""
    return f"ours-{precision}.engine"


def _engine(workload: Workload, work: Path, precision: str) -> Any:
    if not (path := work / engine_name(precision)).exists():
        samples = workload.calibration if precision == "int8" else workload.samples
        metric = workload.int8_metric if precision == "int8" else None
        build = torch2trtkit.BuildOptions(timing_cache=work / TIMINGS, cache=False)
        options = {"samples": samples, "precision": precision, "tolerance": metric, "build": build}
        print(torch2trtkit.export_engine(workload.model, workload.args, path, **options))
    return torch2trtkit.load_engine(path)


def public_call(workload: Workload, work: Path, *, precision: str) -> Runner:
    """Prepares the ordinary call of our engine, and builds that if it is not in `work`."""
    engine = _engine(workload, work, precision)
    return Runner(partial(engine, *workload.args), workload.read, classify=engine)


def bound_call(workload: Workload, work: Path) -> Runner:
    """Prepares the call that `bind` gives for our fp16 engine."""
    args = [torch.stack(arg) if isinstance(arg, list) else arg for arg in workload.args]  # a detector's images
    return Runner(_engine(workload, work, "fp16").bind(*args), workload.read)


def bare_replay(workload: Workload, work: Path) -> Runner:
    """Prepares a launch of the fp16 engine's CUDA graph with nothing around it. No public call does this."""
    engine = _engine(workload, work, "fp16")
    for _ in range(3):  # the second call captures a CUDA graph
        engine(*workload.args)
    replay = next(iter(engine._launcher.cache.entries.values()), None)
    if replay is None or replay.graph is None:
        raise NotAvailable("the engine has no CUDA graph that can be launched from outside")

    def read(_: object, keep_alive: object = engine) -> list[torch.Tensor]:
        return list(replay.outputs.values())

    return Runner(partial(replay.graph.launch, torch.cuda.current_stream().cuda_stream), read)
