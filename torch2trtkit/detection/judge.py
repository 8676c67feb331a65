"""Judges the outputs of a detector's export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ..artifact.report import Check
from ..artifact.vectors import Arrays, Case
from ..compare.stages import compare_stages
from ..spec.detector import DetectorSpec
from ..spec.traits import EXACT_OUTPUTS, Traits
from .repeats import reordered


@dataclass(frozen=True)
class DetectorJudge:
	"""The `FamilyJudge` of torchvision's detectors."""

	record: DetectorSpec
	traits: ClassVar[Traits] = Traits(
		exact_outputs=EXACT_OUTPUTS,
		module_prefix="detector.",
		has_known_scale=True,  # pictures from 0 to 1
		has_box_heads=True,
	)

	def compare(self, cases: Sequence[Case], pair: tuple[str, str], tolerance: float) -> list[Check]:
		"""Compares proposals, detections, masks and keypoints."""
		return compare_stages(self._by_default_names(cases), pair, tolerance, self.record)

	def has_evidence(self, cases: Sequence[Case]) -> bool:
		"""Returns whether the detector found anything on an image that every runner gets."""
		return any(case.expected["count"][: case.cpu_rows].any() for case in self._by_default_names(cases))

	def engine_cases(self, cases: Sequence[Case]) -> list[Case]:
		"""Returns a batch that repeats images in other orders, which tell all its rows apart."""
		return [case.renamed(self.record.names) for case in reordered(self._by_default_names(cases))]

	def limit_hit(self, outputs: Arrays) -> str | None:
		"""Says which limit of NMS an image hit."""
		return self.record.limit_hit(outputs[self.record.name_of("limit")].tolist())

	def result_of(self, outputs: dict[str, Any], inputs: Arrays) -> Any:
		"""Cuts the padded outputs to a dict for each image."""
		from ..modules.detection.results import trimmed

		padded = {key: outputs[self.record.name_of(key)] for key in ("count", *self.record.keys)}
		return trimmed(padded, self.record.keys, inputs[self.record.name_of("images")].shape[2:])

	def renamed(self, names: Mapping[str, str]) -> DetectorJudge:
		"""Returns the judge of the same graph with its tensors renamed."""
		return DetectorJudge(replace(self.record, names=dict(names)))

	def _by_default_names(self, cases: Sequence[Case]) -> list[Case]:
		return [case.renamed({new: old for old, new in self.record.names.items()}) for case in cases]
