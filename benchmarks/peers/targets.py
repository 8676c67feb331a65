"""The speed targets, each a ratio of two routes' median times in one run."""

from dataclasses import dataclass

from .results import Row

_RESNET = ("resnet50-dynamic",)
_BLOCKS = ("vit", "convnext")
_TARGETS = (
	("map", "ours-map-b32", "ours-gpu-b32", 1.25, _RESNET),
	("host to host", "ours-host-b32", "ours-gpu-b32", None, _RESNET),
	("four threads", "ours-4-threads", "ours-4-modules", 1 / 0.9, _RESNET),
	("one thread", "ours-1-after-4", "ours-1-thread", 1.02, _RESNET),
	("dynamic at 1", "ours-fp16", "plain-graph", 1.05, _RESNET),
	("call", "ours-fp16", "plain-graph", 1.02, None),
	("bind", "ours-bound", "plain-graph", 1.0, None),
	("forms", "ours-fp16", "plain-graph", 1 / 1.3, _BLOCKS),
	("forms", "ours-fp16", "compile", 1.0, _BLOCKS),
)
"""A name, a route, the one that it is held against, the largest ratio, and the models if not all."""
_LARGEST_ERROR = 0.05


@dataclass
class Ratio:
	"""The time of `route` over that of `against`. `met` is None if there is no value or no target."""

	name: str
	model: str
	route: str
	against: str
	at_most: float | None
	value: float | None = None
	met: bool | None = None
	note: str = "not measured in one run"


def ratios(rows: list[Row]) -> list[Ratio]:
	"""Returns the ratio of each target for which both routes have rows."""
	by_name = {(row.model, row.route): row for row in rows}
	found = []
	for target, route, against, at_most, models in _TARGETS:
		for ours in rows:
			other = by_name.get((ours.model, against))
			if ours.route != route or not other or (models and ours.model not in models):
				continue
			found.append(ratio := Ratio(target, ours.model, route, against, at_most))
			if ours.median_ms and other.median_ms and ours.run == other.run:
				wrong = [row.route for row in (ours, other) if row.error is None or row.error > _LARGEST_ERROR]
				ratio.value = ours.median_ms / other.median_ms
				ratio.met = None if at_most is None else ratio.value <= at_most and route not in wrong
				notes = [f"{name} does not match PyTorch" for name in wrong]
				ratio.note = "; ".join(notes + [f"{against} ended up in float32"] * other.float32)
	return found
