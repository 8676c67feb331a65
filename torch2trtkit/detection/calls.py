"""What the pipeline does about the detectors that a model calls. A model with none does not load their code."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from torch import nn

from ..capture.reference.cases import Watch
from ..capture.trace import Captured
from ..modules.detection import is_detector
from ..spec.nms import NmsSpec
from ..spec.targets import Target


class DetectorCalls:
	"""The calls of torchvision's detectors in one export. Each is captured and judged as a detector alone is."""

	def __init__(self, model: nn.Module) -> None:
		self.specs: list[NmsSpec] = []
		self.watch: Watch | None = None
		"""Records the calls in the reference's runs."""
		self._detectors = None
		if any(map(is_detector, model.modules())):
			from .nested import NestedDetectors

			self._detectors = NestedDetectors(model)

	def as_placeholders(self) -> AbstractContextManager[None]:
		"""Returns the context in which to capture the model."""
		return self._detectors.as_placeholders() if self._detectors else nullcontext()

	def filled(self, captured: Captured, target: Target, opset: int) -> Captured:
		"""Returns the capture with the detectors' graphs in their places, and sets `specs` and `watch`."""
		if self._detectors is None:
			return captured
		from .nested import recording
		from .splice import splice

		inputs = [spec.name for spec in captured.space.inputs]
		trace, self.specs = splice(captured.trace, self._detectors.modules, inputs, target, opset)
		self.watch = partial(recording, self._detectors, self.specs) if self.specs else None
		return replace(captured, trace=trace)
