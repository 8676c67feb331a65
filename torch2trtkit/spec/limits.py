"""The outputs by which a graph reports that NMS hit a limit."""

from collections.abc import Mapping, Sequence
from typing import Any

from .detector import DetectorSpec
from .nms import NmsSpec

Limits = Mapping[str, Mapping[str, str]]
"""For each such output, the results that it speaks of, by role. They have a row for each image, as it has."""


def limits_of(nms: Sequence[NmsSpec], detector: DetectorSpec | None) -> Limits:
	"""Returns the limits of an export's calls of NMS, and of its detector."""
	limits = {spec.limit: spec.outputs for spec in nms if spec.limit}
	if detector:
		roles = ("count", *detector.keys, *(f"proposals.{key}" for key in ("count", "boxes", "scores", "labels")))
		limits[detector.name_of("limit")] = {role: detector.name_of(role) for role in roles}
	return limits


def any_hit(limits: Limits, outputs: Mapping[str, Any]) -> bool:
	"""Returns whether a run hit a limit. For tensors on the GPU, this waits for it."""
	return any(any(outputs[name].tolist()) for name in limits)
