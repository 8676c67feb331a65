"""Measures how large each float tensor of a graph gets."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..graph import edit

_REARRANGING = {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
"""Their results have the range of their inputs, which saves measuring both."""


class Ranges:
	"""Measures the largest magnitude of each value, over the runs observed.

	Within a `with` block the graph has two more scalar outputs for each float value. They are computed right after the
	value, so a run in graph order holds no more tensors than usual.
	"""

	def __init__(self, model: ir.Model) -> None:
		self._graph = model.graph
		self._peaks: dict[ir.Value, float] = {}
		self._probed: dict[ir.Value, float] = {}
		self._probes: dict[str, ir.Node] = {}

	def __enter__(self) -> Ranges:
		graph = self._graph
		for value in [*graph.inputs, *(value for node in graph for value in node.outputs)]:
			if value.dtype != ir.DataType.FLOAT or edit.behind(value, _REARRANGING) is not value:
				continue
			for op_type in ("ReduceMin", "ReduceMax"):
				name = f"torch2trtkit.probe{len(self._probes)}"
				node = ir.node(op_type, [value], {"keepdims": 0}, outputs=[ir.val(name, value.dtype, [])], name=name)
				if (producer := value.producer()) is not None:
					producer.append(node)
				else:
					graph[0].prepend(node)
				graph.outputs.append(node.outputs[0])
				self._probes[name] = node
		return self

	def __exit__(self, *exception: object) -> None:
		for _ in self._probes:
			self._graph.outputs.pop()
		self._graph.remove(list(self._probes.values()), safe=True)

	def observe(self, outputs: Mapping[str, np.ndarray]) -> None:
		"""Records the magnitudes in the outputs of one run."""
		for name, probe in self._probes.items():
			value = edit.operand(probe)
			self._peaks[value] = max(self._peaks.get(value, 0.0), _magnitude(outputs[name]))

	def observe_probe(self, outputs: Mapping[str, np.ndarray]) -> None:
		"""Notes a run on inputs that the model may never get. A NaN there only shows that it does not take them."""
		for name, probe in self._probes.items():
			if not np.isnan(outputs[name]):
				value = edit.operand(probe)
				self._probed[value] = max(self._probed.get(value, 0.0), _magnitude(outputs[name]))

	def update(self, peaks: Mapping[ir.Value, float]) -> None:
		"""Replaces some measured magnitudes, after a change to the graph whose effect is known."""
		self._peaks.update(peaks)
		self._probed = {value: peak for value, peak in self._probed.items() if value not in peaks}

	def probed(self, value: ir.Value) -> float:
		"""Returns the largest magnitude on the inputs of `observe_probe`, or 0 if there were none."""
		return self._probed.get(edit.behind(value, _REARRANGING), 0.0)

	def peak(self, value: ir.Value) -> float:
		"""Returns the largest magnitude of a value, or infinity if it was not measured and is no constant."""
		value = edit.behind(value, _REARRANGING)
		if value not in self._peaks:
			array = edit.constant(value)
			self._peaks[value] = np.inf if array is None else _magnitude(array)
		return self._peaks[value]


def _magnitude(array: np.ndarray) -> float:
	peak = float(max(-array.min(initial=0), array.max(initial=0)))
	return np.inf if np.isnan(peak) else peak
