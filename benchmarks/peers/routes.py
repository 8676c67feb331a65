"""The routes by name, in the order of the table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import ours, plain, pytorch, serving
from .models import MODELS
from .workload import Runner, Workload

_FOR_INT8 = ("resnet50-metric-b32", "resnet50-tv-b32")
"""They are there for int8. The peers' times would be those of resnet50-b32."""


@dataclass(frozen=True)
class Route:
	"""One way to run a model, and the models that it is measured on.

	`prepare` takes the model's work folder, where `engine` is the file that it builds unless it is there.
	Routes with the same `engine` and `process` share a process.
	"""

	prepare: Callable[[Workload, Path], Runner]
	engine: str | None = None
	models: tuple[str, ...] = tuple(name for name in MODELS if name not in _FOR_INT8)
	process: str = ""


def _serving(prepare: Callable[..., Runner], **options: object) -> Route:
	return Route(partial(prepare, **options), ours.engine_name("fp16"), ("resnet50-dynamic",), prepare.__name__)


ROUTES = {
	"eager-fp32": Route(pytorch.eager_fp32),
	"eager-fp16": Route(pytorch.eager_fp16),
	"compile": Route(pytorch.compiled, process="compile"),
	"plain": Route(plain.launches, plain.ENGINE),
	"plain-graph": Route(partial(plain.launches, graph=True), plain.ENGINE),
	"ours-fp16": Route(partial(ours.public_call, precision="fp16"), ours.engine_name("fp16"), tuple(MODELS)),
	"ours-bound": Route(ours.bound_call, ours.engine_name("fp16")),
	**{f"ours-{way}-b32": _serving(serving.batches, way=way) for way in ("gpu", "map", "host")},
	"ours-4-threads": _serving(serving.threads, count=4),
	"ours-4-modules": _serving(serving.threads, count=4, modules=4),
	"ours-1-thread": _serving(serving.threads, count=1),
	"ours-1-after-4": _serving(serving.threads, count=1, before=4),
	"ours-int8": Route(
		partial(ours.public_call, precision="int8"), ours.engine_name("int8"), ("resnet50-b32", *_FOR_INT8)
	),
}
