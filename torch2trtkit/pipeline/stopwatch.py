"""What surrounds the stages of an export: their times, and the report that an error carries."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from ..artifact.report import Check, Report
from ..artifact.spill import require_memory
from ..backend import stages
from ..errors import VerificationError

READING = "Reading the arguments"
_TITLES = {
	"capture": "Capturing the model",
	"repair": "Repairing the ONNX file",
	"reference": "Computing the reference's results",
	"lower": "Rewriting the graph for the target",
	"forms": "Choosing the form of each block",
	"ONNX check": "Checking the graph on ONNX Runtime",
	"calibration": "Calibrating",
	"precision": "Choosing each layer's precision",
	"write": "Writing the ONNX file and the test vectors",
	"engine check": "Checking the engine",
	"speed": "Timing the engine and the model",
}
"""What is shown during each stage. A build shows TensorRT's own steps."""


class Stopwatch:
	"""Shows the progress of each stage, and adds up its seconds."""

	def __init__(self, seconds: Mapping[str, float] | None = None) -> None:
		self.seconds = dict(seconds or {})

	@contextmanager
	def timing(self, stage: str) -> Iterator[None]:
		"""Counts the time of the block toward `stage`."""
		start = time.perf_counter()
		try:
			with stages.stage(_TITLES[stage]) if stage in _TITLES else nullcontext():
				yield
		except MemoryError as error:
			require_memory(error, f'in the stage "{stage}"')
		self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 2)


@contextmanager
def reporting(report_with: Callable[[Sequence[Check]], Report]) -> Iterator[None]:
	"""Gives a `VerificationError` from the block its report, made with the checks of the stage that failed."""
	try:
		yield
	except VerificationError as error:
		if not hasattr(error, "report"):
			error.report = report_with(error.checks)
		raise
