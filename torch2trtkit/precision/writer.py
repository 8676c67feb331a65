"""Writes a choice of precisions into a copy of the float32 graph."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import HEAVY, RECURRENT
from ..passes.narrow import allow_half, to_narrow
from ..passes.quantized import DEQUANTIZE
from ..passes.tidy import tidy
from ..spec.precisions import FP32, INT8, NumberFormat
from .calibrate import Calibration
from .equalize import equalize, gains, source_convolution
from .layers import estimated_cost
from .qdq import quantize, weight_axis
from .shift import shift_relus

_VIEWS = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Scheme:
	"""Says which nodes, by name, have a reduced precision. All others are float32."""

	narrow: frozenset[str]
	"""In fp16 or bf16."""
	quantized: frozenset[str] = frozenset()
	"""The layers among those that are in int8 or fp8."""
	equalized: frozenset[str] = frozenset()
	"""Values by name, whose channels are scaled closer in range."""
	shifted: bool = False
	"""Whether results of ReLU use the negative codes of int8 too."""


@dataclass
class Writer:
	"""Writes schemes of one precision into copies of a float32 graph."""

	graph: ir.Model
	precision: NumberFormat
	typed: bool
	"""False where Q/DQ cannot have half scales. The graph then stays float32, and its half nodes are only marked."""
	calibration: Calibration = field(default_factory=Calibration)

	@property
	def dtype(self) -> ir.DataType:
		"""Returns the 16-bit type of the nodes that are reduced but not quantized."""
		return ir.DataType[self.precision.half.onnx_type]

	def write(self, scheme: Scheme) -> ir.Model:
		"""Returns a copy of the graph with the scheme's types and Q/DQ pairs."""
		model = self.graph.clone()
		narrow = self.narrow(scheme)
		layers = scheme.quantized.intersection(narrow)
		factors = {name: gains(self.calibration.peaks[name]) for name in self.equalized(scheme)}
		equalize(model.graph, factors)
		added = quantize(model, layers, narrow, self.calibration.scaled(factors), self.precision) if layers else []
		if scheme.shifted:
			shift_relus(added)
		nodes = {*added, *(node for node in model.graph if node.name in narrow)}
		if self.typed:
			to_narrow(model, nodes, self.dtype)
		else:
			allow_half(nodes)
		tidy(model)
		return model

	def estimated_cost(self, layers: Collection[str]) -> dict[str, float]:
		"""Returns how much speed each of these quantized layers has to lose, on one scale."""
		nodes = (node for node in self.graph.graph if node.name in layers)
		sizes = self.calibration.sizes
		return {str(n.name): estimated_cost(n, weight_axis(n) or 0, sizes[str(edit.operand(n).name)]) for n in nodes}

	def can_equalize(self, layers: Collection[str]) -> frozenset[str]:
		"""Returns the names of those of the layers' inputs whose channels can be equalized."""
		values = (edit.operand(node) for node in self.graph.graph if node.name in layers)
		return frozenset(
			str(value.name) for value in values if value.name in self.calibration.peaks and source_convolution(value)
		)

	def equalized(self, scheme: Scheme) -> frozenset[str]:
		"""Returns those of the values that the scheme equalizes which one of its quantized layers reads."""
		return scheme.equalized & self.can_equalize(scheme.quantized) if scheme.equalized else frozenset()

	def narrow(self, scheme: Scheme) -> Collection[str]:
		"""Returns the nodes to write in 16 bits: the scheme's, less those that must follow a float32 neighbour.

		A pair that the model carries has the type of the layers that read it, as a cast would undo their fusion.

		The node that computes a float32 recurrent layer's input is float32 too: TensorRT-RTX fails to build a cast
		between the two.
		"""
		narrow = set(scheme.narrow)
		groups = [
			{str(part.name) for part in (*node.predecessors(), node, *node.successors())}
			for node in self.graph.graph
			if node.op_type == DEQUANTIZE
		]
		for node in self.graph.graph:
			if node.op_type in RECURRENT and node.name not in narrow:
				narrow.difference_update(_back_to_arithmetic(edit.operand(node)))
		while mixed := [group for group in groups if group & narrow and group - narrow]:
			narrow.difference_update(*mixed)
		return narrow

	def count(self, scheme: Scheme) -> dict[str, int]:
		"""Counts the convolutions and matrix products in each precision."""
		narrow = self.narrow(scheme)

		def precision(node: ir.Node) -> NumberFormat:
			if node.name in scheme.quantized and node.name in narrow:
				return self.precision
			if all(_dequantized(value) for value in node.inputs[:2]):
				return INT8
			return self.precision.half if node.name in narrow else FP32

		return dict(Counter(precision(node).name for node in self.graph.graph if node.op_type in HEAVY).most_common())


def _back_to_arithmetic(value: ir.Value) -> Iterator[str]:
	if (node := value.producer()) is not None:
		yield str(node.name)
		if node.op_type in _VIEWS:
			yield from _back_to_arithmetic(edit.operand(node))


def _dequantized(value: ir.Value | None) -> bool:
	node = edit.behind(value, ("Flatten", "Reshape", "Transpose")).producer() if value else None
	return node is not None and node.op_type == DEQUANTIZE
