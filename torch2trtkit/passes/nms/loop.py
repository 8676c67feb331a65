"""Greedy choice in a loop, for torchvision's `nms`, which has no limit on its rounds to report.

The rounds are those of `greedy`. Each settles at least one more candidate, and the loop ends when none changes.
"""

import onnx_ir as ir

from ...graph import edit
from ...graph.edit import BOOL, FLOAT, INT64, Builder, operand
from ...spec.nms import DOMAIN


def write_loops(model: ir.Model) -> None:
	"""Replaces each placeholder for torchvision's `nms` with a Loop that runs until no candidate changes."""
	for node in [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == (DOMAIN, "Greedy")]:
		op = Builder(node)
		valid = operand(node, 1)
		op.metadata.update({edit.KEEP_FP32: "boxes and scores of NMS", edit.COORDINATES: "1"})
		assert valid.shape is not None
		count = valid.shape[0]
		matrix = op.indicator(operand(node))
		start = op("Unsqueeze", op.indicator(valid), [0])

		names = (f"{node.name}.{role}" for role in ("round", "more", "kept", "changed", "next"))
		dtypes = (INT64, *(BOOL, FLOAT) * 2)
		shapes = (ir.Shape(sizes) for sizes in ((), (), (1, count), (), (1, count)))
		number, more, kept, changed, after = map(ir.val, names, dtypes, shapes)
		ends = [ir.node("Identity", [None], outputs=[value]) for value in (changed, after)]
		body = ir.Graph([number, more, kept], [changed, after], nodes=ends, name=f"{node.name}.body")
		step = Builder(ends[0])
		step.metadata = op.metadata
		survivors = step("Relu", step("Sub", start, step("MatMul", kept, matrix)))
		change = step("ReduceMax", step("Abs", step("Sub", survivors, kept)), keepdims=0)
		ends[0].replace_input_with(0, step("Greater", change, step.number(0.5)))
		ends[1].replace_input_with(0, survivors)

		last = op("Loop", op.constant(count), op.constant(True, BOOL), start, body=body)
		last.dtype = FLOAT
		last.shape = ir.Shape([1, count])
		edit.replace(node, [op("Greater", op("Squeeze", last, [0]), op.number(0.5))])
