"""Refuses, before the build, what a target cannot parse, cannot build, or would compute wrongly with no error."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ..errors import ExportError
from ..graph import edit
from ..graph.edit import INT64, attribute, constant, operand
from ..provenance import causes, source
from ..spec.targets import Target
from .fences import is_unfenced
from .sizes import beyond_integer_arithmetic

_LISTED = 20


def beyond_limits(model: ir.Model, target: Target, opset: int) -> Iterator[str]:
	"""Yields the model line and the problem of each node that `target` cannot run correctly.

	Raises where the problem is one of the whole graph.
	"""
	if target.needs_fences and is_unfenced(model):
		raise ExportError(
			f"this detector was exported for a later TensorRT, so {target} could round its boxes.",
			"The graph lacks the Pad nodes that keep TensorRT 8's fused regions small.",
			remedy=f'Export the model again with target="{target.name}".',
		)
	for value in (*model.graph.inputs, *model.graph.outputs):
		if value.dtype == ir.DataType.UINT8 and not target.uint8:
			raise ExportError(f"{target} has no uint8 inputs or outputs.", remedy="Export the model on floats.")
	for node in model.graph.all_nodes():
		if problem := problem_of(node, target, opset):
			yield f"{source.of_node(node)}\n  {node.op_type} {problem}"


def refuse(problems: Sequence[str], target: Target) -> None:
	"""Raises one error that lists `problems`, if there are any."""
	parts = [causes.of_operator(problem) for problem in dict.fromkeys(problems)]
	drawing = [part.evidence for part in parts if "in eval mode" in part.what]
	if parts := [part for part in parts if not (part.what.startswith("Random") and part.evidence in drawing)]:
		error = ExportError(
			f"the model needs operators that {target} cannot run correctly.",
			*("\n  ".join([*part.evidence, part.what]) for part in parts[:_LISTED]),
			f"and {len(parts) - _LISTED} more" if parts[_LISTED:] else None,
			remedy="\n".join(dict.fromkeys(str(part.remedy) for part in parts[:_LISTED])),
		)
		error.parts = parts
		raise error


def check_sizes(model: ir.Model, target: Target) -> None:
	"""Raises if the graph computes a size with anything but basic integer arithmetic."""
	if lines := dict.fromkeys(map(source.of_node, beyond_integer_arithmetic(model))):
		raise ExportError(
			f"the model computes a size from floats or from data, and {target} can use only integer arithmetic there.",
			*lines,
			remedy="Use scale_size and divide_size from torch2trtkit.modules, or keep that axis static.",
		)


def _needs_int64(value: ir.Value | None) -> bool:
	array = constant(value) if value is not None and value.dtype == INT64 else None
	return array is not None and not np.array_equal(array, array.astype(np.int32))


def problem_of(node: ir.Node, target: Target, opset: int) -> str | None:
	"""Returns why `target` cannot run the node correctly, if it cannot."""
	op = node.op_type
	if op in target.missing:
		return "is not supported"
	if op in target.only_fp32 and operand(node).dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
		return "is refused or wrong in 16 bits"
	if not target.int64 and op in ("Add", "Div", "Equal", "Mod", "Mul", "Sub") and any(map(_needs_int64, node.inputs)):
		return "has a constant that needs more than 32 bits"
	if op.startswith("Random"):
		return "gives random values, which cannot be verified"
	if (
		op.startswith("Scatter")
		and op not in target.scatter_reductions
		and attribute(node, "reduction", "none") != "none"
	):
		return f"with reduction={attribute(node, 'reduction')!r} is refused, or runs as a plain overwrite"
	if op == "Resize" and attribute(node, "antialias", 0):
		return "with antialiasing is not supported"
	if op == "Resize" and attribute(node, "mode") == "cubic" and not target.cubic_resize:
		return "with cubic interpolation is not supported"
	if op == "TopK" and (k := constant(operand(node, 1))) is not None and k.item() > target.max_top_k:
		return f"keeps at most {target.max_top_k} elements, not {k.item()}"
	if op == "GridSample":
		if edit.rank(node) > 4 and not target.grid_sample_5d:
			return "on volumes is not supported"
		if opset > target.max_grid_sample_opset and attribute(node, "mode") != "nearest":
			return f'at opset {opset} may run as mode="nearest"; leave `opset` out'
	if op == "NonMaxSuppression" and (shape := operand(node, 1).shape) is not None:
		classes, boxes = (size if isinstance(size, int) else 1 for size in shape[1:])
		if classes * boxes > target.max_nms_candidates:
			return f"looks at only the best {target.max_nms_candidates} of {classes * boxes} candidates"
	return None
