"""ONNX Runtime on a file exactly as it is written."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

from ..simulate.session import session_options


class FileSession:
	"""An ONNX Runtime session on the CPU, for the path or the bytes of a model."""

	def __init__(self, model: str | bytes) -> None:
		options = session_options()
		options.enable_mem_reuse = False  # which goes by the file's notes on shapes
		options.enable_cpu_mem_arena = False
		self._session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
		self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
		self._floats = {value.name for value in self._session.get_inputs() if value.type == "tensor(float)"}

	@classmethod
	def of_node(cls, node: ir.Node, feed: Mapping[str, np.ndarray], model: ir.Model) -> FileSession:
		"""Returns a session for one node of `model`, with inputs of the types and shapes in `feed`."""
		helper = onnx.helper
		inputs = [
			helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
			for name, array in feed.items()
		]
		outputs = [onnx.ValueInfoProto(name=value.name) for value in node.outputs if value.name]
		graph = helper.make_graph([ir.serde.serialize_node(node)], "node", inputs, outputs)
		opsets = [helper.make_opsetid(*item) for item in model.opset_imports.items()]
		return cls(helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets).SerializeToString())

	def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
		"""Runs the model, and returns its outputs in order. An input that it takes as float32 is cast to that."""
		feed = {name: np.asarray(a, np.float32 if name in self._floats else None) for name, a in inputs.items()}
		return self._session.run(None, feed)


class DefinedSession(FileSession):
	"""ONNX's own evaluator, which knows the newest operators."""

	def __init__(self, path: str) -> None:
		self._session = ReferenceEvaluator(onnx.load(path, format="protobuf"))
		self.outputs = self._session.output_names
		self._floats = set()
