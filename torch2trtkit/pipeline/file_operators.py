"""Gives an ONNX file the rewrites of a model: a node that the target lacks is captured as the equal torch operator."""

from dataclasses import replace
from typing import Any

import onnx
import onnx_ir as ir
import torch

from ..capture import capture
from ..errors import ExportError
from ..foreign.interface import size_range
from ..graph import edit
from ..graph.edit import INT32, infer_shapes
from ..graph.insert import inserted
from ..inputs.examples import read_examples
from ..operators.from_onnx import AS_NUMBERS, IN_TORCH
from ..passes.limits import problem_of
from ..passes.nms.greedy import write_loops
from ..passes.quantized import is_unpaired
from ..passes.tidy import tidy
from ..spec.axes import Axis, read_axes
from ..spec.shapes import ShapeSpace
from ..spec.targets import EXPORTER_OPSET, Target


def rewrite_as_in_a_model(model: ir.Model, space: ShapeSpace, target: Target, opset: int) -> None:
	"""Rewrites each such node, or raises with the reason. RTX parses its own RoiAlign only with a GPU."""
	before = model.clone()
	before.opset_imports[""] = 19  # which can infer the sizes after a DeformConv
	for number, (node, twin) in enumerate(list(zip(model.graph.all_nodes(), before.graph.all_nodes()))):
		if node.op_type not in IN_TORCH or not node.graph:
			continue
		needed = not onnx.defs.has(node.op_type, EXPORTER_OPSET) or is_unpaired(node) or problem_of(node, target, opset)
		if needed or (target.rtx and node.op_type == "RoiAlign"):
			infer_shapes(model)
			try:
				if node.op_type in ("BitwiseNot", "Expm1", "Log1p"):  # whose rewrites hold at any size
					shapes: Any = [[Axis(1, 2, 3)] * edit.rank(node)]
				else:
					pairs = zip(node.inputs, twin.inputs)
					shapes = [size_range(before, space, v, str(t.name)) for v, t in pairs if v and t]
				_rewrite(node, f"rewritten{number}", shapes, target, opset)
			except ExportError as error:
				if needed:
					raise edit.refusal(node, error.what) from error
			tidy(model)


def _rewrite(node: ir.Node, name: str, shapes: Any, target: Target, opset: int) -> None:
	call = _Call(node)
	if node.op_type == "NonMaxSuppression":  # each class of each image gets its own loop
		images, classes, boxes = shapes[1]
		overlaps = max(getattr(boxes, "max", boxes) ** 2, 2**21)
		if Axis in map(type, (images, classes)) or images * classes * overlaps > 2**28:
			raise ExportError("has too many candidates, or a dynamic batch")
		target = replace(target, missing=target.missing | {node.op_type})
	op = edit.Builder(node)
	for index, value in enumerate(node.inputs):
		if value and value.dtype and value.dtype.is_integer() and value.dtype.bitwidth < 32:
			node.replace_input_with(index, op.cast(value, INT32))
	sizes: Any = ([getattr(n, "opt", n) for n in shape] for shape in shapes)
	dtypes = (getattr(torch, str(value.dtype.numpy())) for value in node.inputs if value and value.dtype)
	examples = read_examples(call, ([torch.zeros(s, dtype=dtype) for s, dtype in zip(sizes, dtypes)],), None, ())
	dynamic = ({at: n for at, n in enumerate(shape) if isinstance(n, Axis)} for shape in shapes)
	own = read_axes(dict(zip(examples.dtypes, dynamic)), examples.dtypes, examples.shapes)
	try:
		trace = capture(call, examples, own, target, opset).trace
	except ExportError as error:
		raise ExportError(f"has a form that torch lacks ({(*error.evidence, error.what)[-2]})") from error
	if trace.problems:
		raise ExportError(f"is beyond a limit ({trace.problems[0].splitlines()[-1].strip()})")
	write_loops(trace.model)
	results = zip(inserted(trace.model, node, name, ""), node.outputs)
	edit.replace(node, [op.cast(new, old.dtype) if old.dtype else new for new, old in results])


class _Call(torch.nn.Module):
	def __init__(self, node: ir.Node) -> None:
		super().__init__()
		self.operator = node.op_type
		self.options = {name: attribute.value for name, attribute in node.attributes.items()}
		if node.op_type == "QuantizeLinear" and (dtype := node.outputs[0].dtype):
			self.options["codes"] = (dtype.min, dtype.max)
		self.numbers = dict.fromkeys(range(len(node.inputs)))
		self.places = [index for index, value in enumerate(node.inputs) if value]
		for index in set(AS_NUMBERS.get(node.op_type, ())).intersection(self.places):
			if (array := edit.constant(node.inputs[index])) is None:
				raise ExportError(f"takes a size from {edit.operand(node, index).name}, which is no constant")
			self.numbers[index] = array.tolist()

	def forward(self, inputs: list[torch.Tensor]) -> Any:
		tensors = dict(zip(self.places, inputs))
		given = (tensors.get(index) if n is None else n for index, n in self.numbers.items())
		return IN_TORCH[self.operator](*given, **self.options)
