"""The routes by name, in the order of the table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import ours, plain, pytorch
from .models import MODELS
from .workload import Runner, Workload

_FOR_INT8 = ("resnet50-metric-b32", "resnet50-tv-b32")
"""They are there for int8. The peers' times would be those of resnet50-b32."""


@dataclass(frozen=True)
class Route:
    """One way to run a model, and the models that it is measured on.

    `prepare` takes the model's work folder, where `engine` is the file that it builds unless it is there.
    """

    prepare: Callable[[Workload, Path], Runner]
    engine: str | None = None
    models: tuple[str, ...] = tuple(name for name in MODELS if name not in _FOR_INT8)


ROUTES = {
    "eager-fp32": Route(pytorch.eager_fp32),
    "eager-fp16": Route(pytorch.eager_fp16),
    "compile": Route(pytorch.compiled),
    "plain": Route(plain.launches, plain.ENGINE),
    "plain-graph": Route(partial(plain.launches, graph=True), plain.ENGINE),
    "ours-fp16": Route(partial(ours.public_call, precision="fp16"), ours.engine_name("fp16"), tuple(MODELS)),
    "ours-bound": Route(ours.bound_call, ours.engine_name("fp16")),
    "ours-replay": Route(ours.bare_replay, ours.engine_name("fp16"), ("resnet50-b1", "resnet50-b32")),
    "ours-int8": Route(
        partial(ours.public_call, precision="int8"), ours.engine_name("int8"), ("resnet50-b32", *_FOR_INT8)
    ),
}
