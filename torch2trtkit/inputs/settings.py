"""The precision and the accuracy that are asked for, of a model or of an ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..artifact.vectors import Case
from ..errors import ExportError
from ..spec.options import Metric, Pins, check_tolerance
from ..spec.precisions import BEST, FP8, FP16, NumberFormat
from .sample_store import SampleStore
from .thinned_store import ThinnedStore

_HELD = 16
_HELD_FOR_METRIC = 256
"""The most samples that are verified, of those that are streamed."""
_BASELINE_SHARE = 0.1
"""Independent errors add up in squares, so noise of this share of a tolerance takes 0.5% of it."""


def read_tolerance(tolerance: Any) -> tuple[float | None, Metric | None]:
	"""Checks the `tolerance` argument, and returns it as (number, metric), of which at most one is set."""
	if isinstance(tolerance, Metric):
		return None, tolerance
	if callable(tolerance):
		raise ExportError("`tolerance` is a function.", remedy="Pass Metric(function, at_least=...), or at_most.")
	check_tolerance(tolerance)
	return tolerance, None


def store_for(
	precision: NumberFormat, metric: Metric | None, near: Path, samples: Any = ()
) -> SampleStore | ThinnedStore | None:
	"""Returns a new `SampleStore` beside the path `near` if the precision may need calibration.

	Otherwise a list of samples needs no store, and any other iterable is thinned.
	"""
	most = _HELD_FOR_METRIC if metric else _HELD
	if precision.is_quantized or precision is BEST:
		return SampleStore(near, most)
	return None if isinstance(samples, list | tuple) else ThinnedStore(2 * most)


@dataclass(frozen=True)
class Settings:
	"""The arguments about precision and accuracy that an export of a model and a build of a file share."""

	precision: NumberFormat
	pins: Pins
	opset: int | None
	tolerance: float | None
	metric: Metric | None
	store: SampleStore | ThinnedStore | None
	"""The samples, unless all are verified. It has them all where the precision may be calibrated."""

	def tolerance_for(self, *precisions: NumberFormat) -> float:
		"""Returns the user's tolerance, or else the loosest default among these precisions."""
		return max(row.tolerance for row in precisions) if self.tolerance is None else float(self.tolerance)

	def baseline_tolerance(self, own: NumberFormat) -> float:
		"""Returns what the float32 graph is held to, for a model whose lowest precision is `own`.

		That is the user's tolerance, or else a share of the result's. The share is never more than fp16's, as the
		tolerances of fewer bits are wide enough to hide a fault in a rewrite.
		"""
		if self.tolerance is not None:
			return float(self.tolerance)
		return max(own.tolerance, _BASELINE_SHARE * min(self.precision.tolerance, FP16.tolerance))

	@property
	def metric_name(self) -> str | None:
		"""The user's metric and its bound, as the report gives them."""
		return str(self.metric) if self.metric else None

	@property
	def can_calibrate(self) -> bool:
		"""Whether there are stored samples, and not all of them are constant."""
		return isinstance(self.store, SampleStore) and not self.store.all_constant

	def require_calibration(self, *, carries_its_own: bool) -> None:
		"""Raises if a quantized precision was asked for, and there is nothing to take its scales from.

		`carries_its_own` says that the model has int8 Q/DQ nodes already. It then needs no samples, and cannot be fp8.
		"""
		if carries_its_own and self.precision is FP8:
			raise ExportError("the model carries int8 quantization, which is kept.", remedy='Use precision="int8".')
		if self.precision.is_quantized and not (carries_its_own or self.can_calibrate):
			raise ExportError(
				f"{self.precision} is calibrated on real inputs, and "
				+ ("every sample is constant." if self.store else "there are no `samples`."),
				remedy="Pass a few hundred inputs like those that the engine will get, as a list or a DataLoader.",
			)

	def number_samples(self, cases: Sequence[Case]) -> None:
		"""Renames the cases that came from the store after their positions among all the user's samples."""
		for case, number in zip(cases[1:], self.store.held() if self.store else ()):
			case.name = f"sample {number}"
