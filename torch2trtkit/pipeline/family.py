"""The protocol for a family of models that needs more than the plain route, and the list of families."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..detection import Detectors

if TYPE_CHECKING:  # loading and verifying an export use a family too, and import no exporter
	import onnx_ir as ir
	from torch import nn

	from ..artifact.manifest import Manifest
	from ..artifact.report import Report
	from ..artifact.vectors import Case
	from ..capture.swapped import Swapped
	from ..capture.trace import Captured
	from ..compare.criteria import FamilyJudge
	from ..inputs.examples import Examples
	from ..inputs.sample_store import SampleStore
	from ..inputs.thinned_store import ThinnedStore
	from ..runtime.module import ExportedModule, OnLimit
	from ..spec.shapes import ShapeSpace
	from ..spec.targets import Target


class Family(Protocol):
	"""Models that are called, rewritten and judged in a way of their own. Methods are in the order of their use."""

	def recognises(self, model: nn.Module) -> bool:
		"""Returns whether `model` belongs to this family."""

	def read_examples(
		self,
		model: nn.Module,
		args: Any,
		kwargs: Mapping[str, Any] | None,
		samples: Iterable[Any],
		store: SampleStore | ThinnedStore | None,
	) -> Examples:
		"""Reads the user's inputs into flat, named tensors."""

	def replacements(self, model: nn.Module) -> dict[nn.Module, nn.Module]:
		"""Returns the modules to swap for the export, each with its replacement."""

	def capture(
		self, swapped: Swapped, examples: Examples, space: ShapeSpace, target: Target, opset: int
	) -> tuple[Captured, FamilyJudge]:
		"""Captures the model with its replacements in place, and returns the judge of its outputs too."""

	def check_structure(self, graph: ir.Model, space: ShapeSpace) -> None:
		"""Raises unless the lowered graph shows what the family's test cases and loaded module rely on."""

	def test_cases(
		self,
		model: nn.Module,
		examples: Examples,
		captured: Captured,
		judge: Any,
		first_look: Callable[[list[Case]], None],
	) -> list[Case]:
		"""Returns test inputs with the untouched model's results.

		If they are slow to make, it may give the first ones to `first_look`, which raises if the graph clearly fails.
		"""

	def judge_of(self, report: Report) -> FamilyJudge | None:
		"""Returns the judge of a stored export, or None if its model was not of this family."""

	def finish(self, module: ExportedModule, manifest: Manifest, on_limit: OnLimit) -> nn.Module:
		"""Wraps a loaded export so that it is called as the model was."""


FAMILIES: tuple[Family, ...] = (Detectors(),)


def family_of(model: nn.Module) -> Family | None:
	"""Returns the family that `model` belongs to, or None."""
	return next((family for family in FAMILIES if family.recognises(model)), None)


def judge_of(report: Report) -> FamilyJudge | None:
	"""Returns the judge of a stored export, if its model was of a family."""
	return next(filter(None, (family.judge_of(report) for family in FAMILIES)), None)
