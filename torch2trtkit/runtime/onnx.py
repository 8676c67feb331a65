"""An export as a module on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..artifact.manifest import Manifest, find_export
from ..errors import ExportError, summarize
from ..simulate.exact import open_exact
from ..simulate.session import Session
from ..spec.precisions import FORMATS
from .device import Tensors
from .layer import open_cpu
from .module import ExportedModule, OnLimit


def open_export(path: Path, on_limit: OnLimit) -> tuple[OnnxModule, Manifest]:
	"""Loads an export's ONNX file as a module that is called with the graph's own signature. See `load_onnx`."""
	files, manifest = find_export(path)
	manifest.check(files, "onnx", "weights")
	return OnnxModule(files.onnx, manifest, on_limit), manifest


class OnnxModule(ExportedModule):
	"""A loaded export that runs on ONNX Runtime, on the CPU."""

	def __init__(self, path: Path, manifest: Manifest, on_limit: OnLimit) -> None:
		graph = path, manifest.outputs, manifest.report.nms
		rounded = not FORMATS[manifest.report.precision].runs_on_the_cpu
		try:
			session = Session(*graph, rounded=rounded)
			exact = open_exact(*graph, rounded=rounded) if on_limit == "exact" and manifest.truncated else None
		except Exception as error:
			raise ExportError(
				f"ONNX Runtime cannot load {path}.", summarize(error), remedy="Upgrade onnxruntime, or export again."
			) from error
		super().__init__(manifest, on_limit, open_cpu(), partial(self._run_on, exact) if exact else None)
		self._session = session
		self._truncated = manifest.truncated

	def _run(self, inputs: Tensors) -> Tensors:
		return self._run_on(self._session, inputs)

	def _run_on(self, session: Session, inputs: Tensors) -> Tensors:
		self._profile(inputs)
		try:
			arrays = session.run(self._device.give(inputs, as_numpy=True))
		except Exception as error:
			raise ExportError("ONNX Runtime failed on these inputs.", summarize(error)) from error
		arrays |= {name: arrays.pop(other) for name, other in self._truncated.items() if other in arrays}
		device = next((tensor.device for tensor in inputs.values() if not tensor.is_cpu), "cpu")
		return {name: self._device.take(array).to(device, self._dtypes[name]) for name, array in arrays.items()}

	def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
		"""It copies, but overwrites its results as an engine does, so that a program behaves alike on both."""
		self._profile(inputs)
		outputs: Tensors = {}
		return lambda: self._overwrite(outputs, self._run(inputs))
