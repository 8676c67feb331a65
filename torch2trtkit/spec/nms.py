"""What an export records about each call of `modules.NMS`."""

from collections.abc import Sequence
from dataclasses import dataclass

from .detector import CANDIDATES_HIT, DetectorSpec

DOMAIN = "torch2trtkit"
ROLES = ("count", "boxes", "scores", "classes", "indices")


@dataclass(frozen=True)
class NmsSpec:
	"""The settings of one call of `modules.NMS`, the form that it was written in, and its outputs in the graph."""

	name: str
	line: str
	form: str
	reason: str
	iou_threshold: float
	score_threshold: float
	class_agnostic: bool
	max_candidates: int
	max_rounds: int | None
	outputs: dict[str, str]
	"""By role, the graph's output that holds the result just as NMS gave it."""
	limit: str | None
	"""The output that is not 0 for an image whose result a limit may have changed. None if none can."""
	dependents: list[str]
	"""The other outputs that are computed from the result."""
	detector: DetectorSpec | None = None
	"""Set if this is a call of one of torchvision's detectors, whose engine's outputs are then the roles."""

	@property
	def roles(self) -> dict[str, str]:
		"""The `outputs`, and `limit` if there is one."""
		return self.outputs | ({"limit": self.limit} if self.limit else {})

	@property
	def own_outputs(self) -> list[str]:
		"""The names of the outputs that NMS itself gives: its results, and `limit` if there is one."""
		return [*self.outputs.values(), *filter(None, [self.limit])]

	def limit_hit(self, flags: Sequence[int]) -> str | None:
		"""Describes the first limit that an image hit, or returns None. `flags` is the `limit` output."""
		if self.detector:
			return self.detector.limit_hit(flags)
		for image, flag in enumerate(flags):
			if flag & CANDIDATES_HIT:
				more = "max_candidates or " if self.form == "plain" else ""
				return f"image {image} has over {self.max_candidates} candidates; raise NMS's {more}score_threshold"
			if flag:
				return f"image {image} has a chain of over {self.max_rounds} overlapping boxes; raise NMS's max_rounds"
		return None

	def __str__(self) -> str:
		if self.detector:
			return f"{self.name}: {self.detector}"
		form = "EfficientNMS_TRT" if self.form == "plugin" else f"plain operators, {self.max_rounds} rounds"
		return f"{form}, {self.max_candidates} candidates: {self.reason}"
