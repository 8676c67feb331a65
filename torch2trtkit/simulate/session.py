"""Runs an export's ONNX file on ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ..spec.nms import NmsSpec
from ..spec.shapes import HELD_AS, TensorSpec
from .nms_plugin import replace_plugins
from .rounding import spell_out_rounding


def session_options() -> ort.SessionOptions:
	"""Returns options under which ONNX Runtime runs a graph as written: in order, and with no approximate fusions."""
	options = ort.SessionOptions()
	options.log_severity_level = 4  # errors arrive as exceptions
	options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
	options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
	options.enable_mem_pattern = False
	if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():  # as torch does
		options.intra_op_num_threads = int(threads)
	return options


class Session:
	"""Runs an ONNX file on the CPU. It takes and returns arrays of the model's own dtypes."""

	def __init__(
		self, path: Path, outputs: Sequence[TensorSpec], nms: Sequence[NmsSpec], *, rounded: bool = False
	) -> None:
		"""With `rounded`, each 16-bit tensor is rounded as on a GPU."""
		options = session_options()
		runnable: str | bytes = str(path)
		if (plugins := [spec for spec in nms if spec.form == "plugin"]) or rounded:
			model = ir.load(path, format="protobuf")
			if rounded:
				spell_out_rounding(model)
			if plugins:
				replace_plugins(model, plugins[0].max_candidates)
			runnable = ir.to_proto(model).SerializeToString()
			options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
		self._session = ort.InferenceSession(runnable, options, providers=["CPUExecutionProvider"])
		self._names = [output.name for output in self._session.get_outputs()]
		self._dtypes = {spec.name: spec.dtype for spec in outputs}

	def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
		"""Runs the graph, and returns its outputs by name."""
		feed = {name: np.asarray(array, HELD_AS.get(array.dtype.name)) for name, array in inputs.items()}
		arrays = zip(self._names, self._session.run(None, feed))
		# Copies: an array from ONNX Runtime would keep the session's whole memory arena alive.
		return {name: np.array(array, self._dtypes.get(name)) for name, array in arrays}
