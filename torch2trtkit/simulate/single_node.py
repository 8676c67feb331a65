"""Runs one operator on ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ..spec.targets import ir_version
from .session import session_options


class Operator:
	"""An ONNX operator with its attributes, as a function of arrays. Their dtypes must stay those of the first call."""

	def __init__(self, op_type: str, attributes: Mapping[str, Any], outputs: int, opset: int) -> None:
		self._op_type = op_type
		self._attributes = attributes
		self._outputs = outputs
		self._opset = opset
		self._session: ort.InferenceSession | None = None

	def __call__(self, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
		self._session = self._session or self._open(arrays)
		feed = {f"in{n}": np.asarray(array, order="C") for n, array in enumerate(arrays) if array is not None}
		return self._session.run(None, feed)

	def _open(self, arrays: Sequence[np.ndarray | None]) -> ort.InferenceSession:
		inputs = [
			None if array is None else ir.val(f"in{number}", ir.DataType.from_numpy(array.dtype))
			for number, array in enumerate(arrays)
		]
		outputs = [ir.val(f"out{number}") for number in range(self._outputs)]
		node = ir.node(self._op_type, inputs, self._attributes, outputs=outputs)
		graph = ir.Graph(list(filter(None, inputs)), outputs, nodes=[node], opset_imports={"": self._opset}, name="one")
		model = ir.to_proto(ir.Model(graph, ir_version=ir_version(self._opset)))
		options = session_options()
		options.intra_op_num_threads = 1  # a pool for each operator would cost more than it gains
		options.enable_cpu_mem_arena = False
		return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
