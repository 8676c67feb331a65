"""Exports a piece as any model is exported, and loads the result."""

import statistics
import tempfile
import timeit
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..backend.options import BuildOptions
from ..engine.builder import default_target, read_options
from ..errors import ExportError
from ..inputs.settings import read_tolerance
from ..pipeline.export import export_engine, export_onnx
from ..pipeline.load import load_engine, load_onnx
from ..spec.axes import DynamicAxes
from ..spec.options import Precision
from ..spec.precisions import CHOICES

_OPTIONS = ("precision", "tolerance", "build")
_WARM_UP = 5
_TIMED = 21


@dataclass
class Exporter:
	"""Makes what runs a piece: a verified engine on a GPU, or its ONNX form on the CPU."""

	precision: str = "fp32"
	tolerance: float | None = None
	build: BuildOptions | None = None

	@classmethod
	def read(cls, options: Mapping[str, Any]) -> "Exporter":
		"""Checks the `options` of torch.compile. Raises for those that need the whole model."""
		if unknown := [key for key in options if key not in _OPTIONS]:
			raise ExportError(f"`options` has {unknown[0]!r}, but takes only {', '.join(_OPTIONS)}.")
		given = options.get("precision", "fp32")
		precision = given if isinstance(given, Precision) else Precision(given)
		tolerance, metric = read_tolerance(options.get("tolerance"))
		if metric or precision.keep_fp32 or CHOICES[precision.name].is_quantized:
			raise ExportError(
				"a Metric, `keep_fp32`, int8 and fp8 need the model's results, modules or data, which a piece lacks.",
				remedy='Use precision="fp16" and a number as the tolerance, or use export_engine.',
			)
		build = read_options(options.get("build"))
		return cls(precision.name, tolerance, replace(build, bisect=0, latency_profile=bool(build.latency_profile)))

	@cached_property
	def _target(self) -> str:
		return default_target().name

	def load(self, model: nn.Module, inputs: Sequence[Tensor], axes: DynamicAxes | None) -> Callable[..., Any]:
		"""Exports `model`, checked on `inputs`, and returns the loaded module. Raises if it is not verified."""
		settings: dict[str, Any] = {"dynamic_axes": axes, "precision": self.precision, "tolerance": self.tolerance}
		build = read_options(self.build)
		with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings():
			warnings.simplefilter("ignore")  # they speak of a model that the user has not written
			if inputs[0].is_cpu:
				path = Path(folder, "piece.onnx")
				export_onnx(model, tuple(inputs), path, target=self._target, progress=build.progress, **settings)
				return load_onnx(path)
			path = Path(folder, "piece.engine")
			if export_engine(model, tuple(inputs), path, build=build, **settings).status != "verified":
				raise ExportError("the installed TensorRT cannot run on this GPU; `torch2trtkit doctor` says why.")
			return load_engine(path, device=inputs[0].device, plugins=build.plugins)

	def seconds(self, run: Callable[[], Any], device: torch.device) -> float:
		"""Returns the median time of a call on a GPU. The CPU only stands in for one, so there it is 0."""
		if device.type == "cpu":
			return 0

		def to_the_end() -> None:
			run()
			torch.cuda.current_stream(device).synchronize()

		return statistics.median(timeit.repeat(to_the_end, number=1, repeat=_WARM_UP + _TIMED)[_WARM_UP:])
