"""Makes a float32 graph that rounds and overflows wherever a graph has a 16-bit tensor.

ONNX Runtime's CPU provider lacks most bfloat16 kernels, and it runs chains of fp16 nodes in float32 with no rounding
between them. It does honour a cast that is written out.
"""

import onnx_ir as ir
from onnx_ir.passes import common

from ..graph.edit import FLOAT
from ..passes.narrow import allowed_half, to_narrow
from ..passes.tidy import tidy
from ..passes.widen import HALF, NARROW

_EXACT = {"Abs", "Clip", "Concat", "Expand", "Flatten", "Gather", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad"}
_EXACT |= {"Relu", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
"""Their results are among their inputs."""


def spell_out_rounding(model: ir.Model) -> None:
	"""Makes each 16-bit node compute in float32, as a GPU's kernels mostly do, and round its results."""
	if marked := allowed_half(model):
		to_narrow(model, marked, HALF)
		tidy(model)
	graph = model.graph
	nodes = list(graph)
	order = {node: number for number, node in enumerate(graph)}
	for value in (*graph.inputs, *graph.initializers.values()):
		if value.dtype in NARROW and value.uses():
			min(value.consumers(), key=order.__getitem__).prepend(_through(value, FLOAT))
	for node in nodes:
		for value in node.outputs:
			if (dtype := value.dtype) not in NARROW:
				continue
			if node.op_type == "Cast":
				node.append(_through(value, FLOAT))
				continue
			value.type = ir.TensorType(FLOAT)
			if node.op_type not in _EXACT and value.uses():
				node.append(_through(value, dtype, FLOAT))
	common.NameFixPass()(model)


def _through(value: ir.Value, *dtypes: ir.DataType) -> list[ir.Node]:
	"""Casts, the last of which takes over the uses of `value`."""
	uses = value.uses()
	casts = []
	for dtype in dtypes:
		casts.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[ir.val(f"{value.name}.{dtype}", dtype)]))
		value = casts[-1].outputs[0]
	for node, index in uses:
		node.replace_input_with(index, value)
	return casts
