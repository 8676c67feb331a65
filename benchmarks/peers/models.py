"""The models by name. Each is imported only when it is asked for, so a missing package costs only its own rows."""

import importlib
from collections.abc import Callable
from pathlib import Path

from .workload import Workload


def _loader(module: str, function: str, *args: object) -> Callable[[Path], Workload]:
	return lambda assets: getattr(importlib.import_module(module, __package__), function)(assets, *args)


SEEDED = {
	"resnet50-dynamic": _loader(".seeded", "resnet50"),
	**{name: _loader(".seeded", name) for name in ("vit", "bert", "convnext")},
}
MODELS = {
	**SEEDED,
	"resnet50-b1": _loader(".pretrained", "resnet50", 1),
	"resnet50-b32": _loader(".pretrained", "resnet50", 32),
	"resnet50-metric-b32": _loader(".pretrained", "resnet50_metric", 32),
	"resnet50-tv-b32": _loader(".pretrained", "resnet50_metric", 32, "resnet50-tv"),
	"yolov4tiny": _loader(".yolov4tiny", "load"),
	"fasterrcnn": _loader(".fasterrcnn", "load"),
	"minilm": _loader(".pretrained", "minilm"),
}
