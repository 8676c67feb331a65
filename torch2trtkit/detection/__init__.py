"""All that is particular to torchvision's detectors, behind `pipeline.family.Family`.

Each method imports what it needs: verifying a stored engine needs no torch, and loading one no exporter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .judge import DetectorJudge

if TYPE_CHECKING:
	import onnx_ir as ir
	from torch import nn

	from ..artifact.manifest import Manifest
	from ..artifact.report import Report
	from ..artifact.vectors import Case
	from ..capture.swapped import Swapped
	from ..capture.trace import Captured
	from ..inputs.examples import Examples
	from ..inputs.sample_store import SampleStore
	from ..inputs.thinned_store import ThinnedStore
	from ..runtime.module import ExportedModule, OnLimit
	from ..spec.shapes import ShapeSpace
	from ..spec.targets import Target


class Detectors:
	"""The family of Faster, Mask and Keypoint R-CNN, RetinaNet, FCOS and SSD, as torchvision ships them."""

	def recognises(self, model: nn.Module) -> bool:
		"""Returns whether `model` is one of these detectors, with torchvision's own forward."""
		from .trace import is_stock_detector

		return is_stock_detector(model)

	def read_examples(
		self,
		model: nn.Module,
		args: Any,
		kwargs: Mapping[str, Any] | None,
		samples: Iterable[Any],
		store: SampleStore | ThinnedStore | None,
	) -> Examples:
		"""Reads lists of images as batches."""
		from .trace import read_images

		return read_images(model, args, kwargs, samples, store)

	def replacements(self, model: nn.Module) -> dict[nn.Module, nn.Module]:
		"""Returns replacements of fixed shapes for the detector's stages."""
		from .trace import detector_replacements

		return detector_replacements(model)

	def capture(
		self, swapped: Swapped, examples: Examples, space: ShapeSpace, target: Target, opset: int
	) -> tuple[Captured, DetectorJudge]:
		"""Captures the detector with its images as one batch."""
		from .batches import require_independent_fixed_batch
		from .trace import capture_detector, describe_detector, require_no_state

		require_no_state(swapped.original, examples)
		with swapped.applied() as root:
			spec = describe_detector(root)
			captured = capture_detector(root, examples, space, target, opset)
			require_independent_fixed_batch(root, examples, captured.space, target, opset)
		return captured, DetectorJudge(spec)

	def check_structure(self, graph: ir.Model, space: ShapeSpace) -> None:
		"""Raises unless the lowered graph shows that the images of a batch do not affect each other."""
		from .batches import require_independent_images

		require_independent_images(graph, space)

	def test_cases(
		self,
		model: nn.Module,
		examples: Examples,
		captured: Captured,
		judge: DetectorJudge,
		first_look: Callable[[list[Case]], None] = lambda cases: None,
	) -> list[Case]:
		"""Runs the detector on views of the user's images."""
		from .cases import detector_cases

		def look(first: list[Case]) -> None:
			if judge.has_evidence(first):  # else other cases may yet find something
				first_look(first)

		return detector_cases(model, examples, captured, look)

	def judge_of(self, report: Report) -> DetectorJudge | None:
		"""Returns the judge of a stored export, or None if that is not a detector's."""
		return DetectorJudge(report.detector) if report.detector else None

	def finish(self, module: ExportedModule, manifest: Manifest, on_limit: OnLimit) -> nn.Module:
		"""Wraps the export so that it takes a list of images, and returns a list of dicts."""
		from .module import DetectorModule

		return DetectorModule(module, manifest, on_limit)
