"""The routes through torch2trtkit."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

import torch2trtkit

from .subject import TIMINGS, NotAvailable, Runner, Subject


def engine_name(precision: str) -> str:
    return f"ours-{precision}.engine"


def _engine(subject: Subject, work: Path, precision: str) -> Any:
    if not (path := work / engine_name(precision)).exists():
        samples, metric = (subject.calibration, subject.int8_metric) if precision == "int8" else (subject.samples, None)
        build = torch2trtkit.BuildOptions(timing_cache=work / TIMINGS, cache=False)
        options = {"samples": samples, "precision": precision, "tolerance": metric, "build": build}
        print(torch2trtkit.export_engine(subject.model, subject.args, path, **options))
    return torch2trtkit.load_engine(path)


def public_call(subject: Subject, work: Path, *, precision: str) -> Runner:
    engine = _engine(subject, work, precision)
    return Runner(partial(engine, *subject.args), subject.read, classify=engine)


def bound_call(subject: Subject, work: Path) -> Runner:
    args = [torch.stack(arg) if isinstance(arg, list) else arg for arg in subject.args]  # a detector's images
    return Runner(_engine(subject, work, "fp16").bind(*args), subject.read)


def bare_replay(subject: Subject, work: Path) -> Runner:
    """The CUDA graph of the fp16 engine with nothing around it. No public call does this."""
    engine = _engine(subject, work, "fp16")
    for _ in range(3):  # the second call captures a CUDA graph
        engine(*subject.args)
    replay = next(iter(engine._launcher.cache.entries.values()), None)
    if replay is None or replay.graph is None:
        raise NotAvailable("the engine has no CUDA graph that can be launched from outside")

    def read(_: object, keep_alive: object = engine) -> list[torch.Tensor]:
        return list(replay.outputs.values())

    return Runner(partial(replay.graph.launch, torch.cuda.current_stream().cuda_stream), read)
