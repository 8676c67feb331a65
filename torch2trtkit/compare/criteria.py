"""What an export's outputs are judged by, besides a tolerance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..artifact.report import Check, Report
from ..artifact.vectors import Arrays, Case
from ..spec.limits import Limits, limits_of
from ..spec.nms import NmsSpec
from ..spec.precisions import FORMATS, NumberFormat
from ..spec.traits import EXACT_OUTPUTS, Traits


class FamilyJudge(Protocol):
	"""Judges the outputs of one export of a family of models, in place of a comparison element by element."""

	@property
	def record(self) -> Any:
		"""What the report stores, from which the family makes this judge again."""

	@property
	def traits(self) -> Traits:
		"""What the later stages must know of the graph."""

	def compare(self, cases: Sequence[Case], pair: tuple[str, str], tolerance: float) -> list[Check]:
		"""Compares two runners on every case."""

	def has_evidence(self, cases: Sequence[Case]) -> bool:
		"""Returns whether the reference gave anything to compare."""

	def engine_cases(self, cases: Sequence[Case]) -> list[Case]:
		"""Returns more cases, made from these, on which an engine is compared with the reference alone."""

	def limit_hit(self, outputs: Arrays) -> str | None:
		"""Says which of the graph's limits changed these outputs, if one did."""

	def result_of(self, outputs: dict[str, Any], inputs: Arrays) -> Any:
		"""Turns the graph's output tensors into what the model returns."""

	def renamed(self, names: Mapping[str, str]) -> FamilyJudge:
		"""Returns the judge of the same graph with its tensors renamed. `names` has the new names by the old."""


@dataclass(frozen=True)
class Criteria:
	"""How the outputs of one export in one precision are compared."""

	precision: NumberFormat
	tolerance: float
	"""What the end result is held to. Earlier stages with less rounding are held to less."""
	nms: Sequence[NmsSpec] = ()
	judge: FamilyJudge | None = None
	has_metric: bool = False
	"""Under a user's metric integers may differ, and their error is the share that does."""

	@classmethod
	def of_report(cls, report: Report, judge: FamilyJudge | None = None) -> Criteria:
		"""Returns the criteria of a stored export."""
		return cls(FORMATS[report.precision], report.tolerance, report.nms, judge, report.metric is not None)

	@property
	def traits(self) -> Traits:
		"""The traits of the model's family, or of the detectors that it calls, or else the defaults."""
		if exact := [spec.outputs.get(role, "") for spec in self.nms if spec.detector for role in EXACT_OUTPUTS]:
			return Traits(tuple(exact), has_known_scale=True, has_box_heads=True)
		return self.judge.traits if self.judge else Traits()

	@property
	def limits(self) -> Limits:
		"""The outputs that report a limit of NMS."""
		return limits_of(self.nms, self.judge.record if self.judge else None)

	@property
	def has_detections(self) -> bool:
		"""Whether some outputs are choices among boxes, which cannot be compared node by node."""
		return bool(self.nms or self.judge)
