"""What an export records about one of torchvision's detectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field

CANDIDATES_HIT = 1
ROUNDS_HIT = 2
"""The bits of an image's entry in the `limit` output."""


@dataclass(frozen=True)
class DetectorSpec:
	"""The result keys, NMS thresholds and limits that a torchvision detector was exported with."""

	keys: list[str]
	"""The keys of the model's result for an image."""
	iou_threshold: float
	proposal_iou_threshold: float | None
	"""None for a detector of one stage."""
	max_candidates: int
	max_rounds: int
	max_proposal_rounds: int
	names: dict[str, str] = field(default_factory=dict)
	"""The name of each tensor that the user renamed, by its default name."""

	def name_of(self, default: str) -> str:
		"""Returns the name in the engine of the tensor that is called `default` unless the user renames it."""
		return self.names.get(default, default)

	def limit_hit(self, flags: Sequence[int], images: Sequence[int] | None = None) -> str | None:
		"""Describes the first limit that an image hit, with its remedy, or returns None.

		`flags` are the values of the `limit` output. `images` are the numbers to call the images by.
		"""
		for image, flag in zip(images or range(len(flags)), flags):
			if flag & CANDIDATES_HIT:
				remedy = "raise the model's score threshold, or set model.max_candidates higher"
				return f"image {image} has {self.max_candidates} candidates or more; {remedy}"
			if flag:
				name = "max_rounds" if flag & ROUNDS_HIT else "max_proposal_rounds"
				chain = f"a chain of over {getattr(self, name)} overlapping boxes"
				return f"image {image} has {chain}; set model.{name} higher"
		return None

	def __str__(self) -> str:
		first = "" if self.proposal_iou_threshold is None else f"{self.max_proposal_rounds} rounds for proposals, then "
		return f"plain operators, {first}{self.max_rounds} rounds, {self.max_candidates} candidates"
