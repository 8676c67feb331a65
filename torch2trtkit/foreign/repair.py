"""The repairs of a file's graph, in two steps. Each returns a line for the report about each change."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ExportError, summarize
from ..graph.edit import all_values, apply, attribute, infer_shapes, operand, predecessor
from ..passes import quiet
from ..passes.decompose import spell_out_batch_statistics, spell_out_lp_pool
from ..passes.widen import widen
from ..provenance import source
from ..spec.targets import ir_version
from .attributes import mend_attributes
from .interface import renew_shapes
from .opsets import to_exporter_opset

_PLAIN = {
	ir.DataType[name] for name in ("BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE")
}


@contextmanager
def repairing() -> Iterator[None]:
	"""Turns any failure in the block into an `ExportError` whose remedy suits an ONNX file.

	A file can break any assumption, and its user cannot rewrite a line of it.
	"""
	try:
		with quiet():
			yield
	except ExportError as error:
		if error.remedy and error.remedy.startswith(("Write th", "Export the model while")):
			remedy = "Export the file again without that, or export the float model itself with export_engine."
			ExportError.__init__(error, error.what, *error.evidence, remedy=remedy)
		raise
	except Exception as error:
		raise ExportError(
			"the file's graph could not be repaired.",
			summarize(error),
			summarize(error.__cause__) if error.__cause__ else None,
			remedy="Check it with onnx.checker. If it passes, this may be a fault in torch2trtkit.",
		) from error


def inline_and_label(model: ir.Model) -> None:
	"""Inlines a foreign file's functions, and labels each node so that errors name it as the file does.

	The nodes' metadata goes, as source lines in it would be looked up on disk. Raises if the opset is too new.
	"""
	if "" not in model.opset_imports:
		model.opset_imports[""] = model.opset_imports.pop("ai.onnx", 1)
	if (opset := model.opset_imports[""]) > (known := onnx.defs.onnx_opset_version()):
		raise ExportError(
			f"the file has opset {opset}, and onnx {onnx.__version__} defines them only up to {known}.",
			remedy="Upgrade onnx and onnxruntime, or export the file again at opset 18.",
		)
	inline(model)
	for node in model.graph.all_nodes():
		made = next((value.name for value in node.outputs), None)
		node.metadata_props.clear()
		node.metadata_props[source.LINE] = f"node {node.name!r}" if node.name else f"the {node.op_type} of {made!r}"
	common.NameFixPass()(model)


def inline(model: ir.Model) -> None:
	"""Replaces each call of a local function with its nodes, and removes the functions."""
	common.InlinePass()(model)
	common.RemoveUnusedFunctionsPass()(model)


def unknown_nodes(model: ir.Model) -> Iterator[ir.Node]:
	"""Yields the nodes whose operators are not in the standard ONNX domain."""
	return (node for node in model.graph.all_nodes() if node.domain or not onnx.defs.has(node.op_type))


def make_valid(model: ir.Model) -> list[str]:
	"""Mends attributes, the IR version and shape annotations, and returns the lines for the report.

	No arithmetic changes, so the result can be the reference for a file that ONNX Runtime refuses.
	"""
	repairs = mend_attributes(model)
	model.ir_version = max(ir_version(max(model.opset_imports[""], 11)), 8)
	common.RemoveUnusedOpsetsPass()(model)
	return repairs + renew_shapes(model)


def modernize(model: ir.Model) -> tuple[ir.Model, list[str], bool]:
	"""Converts the model to float32 at the exporter's opset.

	Returns the new model, the lines for the report, and whether the file computes in half precision.
	"""
	casts = drop_needless_casts(model)
	doubles = sum(value.dtype == ir.DataType.DOUBLE for value in all_values(model.graph))
	had_half = widen(model)
	model = to_exporter_opset(model)
	infer_shapes(model)
	apply(model, {"BatchNormalization": spell_out_batch_statistics, "LpPool": spell_out_lp_pool})
	dropped = drop_needless_casts(model)
	casts += 0 if had_half else dropped  # the casts of a half-precision file were needed
	repairs = [f"DOUBLE tensors are float32, as TensorRT has no DOUBLE: {doubles}"] if doubles else []
	return model, repairs + ([f"casts that change nothing are removed: {casts}"] if casts else []), had_half


def require_standard(model: ir.Model) -> None:
	"""Raises if the model has an operator that is not standard ONNX."""
	if unknown := {f"{node.domain} {node.op_type}".strip(): node for node in unknown_nodes(model)}:
		raise ExportError(
			"the file has operators that are not standard ONNX.",
			*(f"{name}, as in {source.of_node(node)}" for name, node in unknown.items()),
			remedy="Use the file from before ONNX Runtime optimized it. For a TensorRT plugin, name its library.",
		)


def drop_needless_casts(model: ir.Model) -> int:
	"""Removes the Cast nodes that change no value, and returns their number.

	Such a cast is to the type that a value has, or back from a type that holds all its values. Old parsers refuse
	some, and those through DOUBLE would lose digits.
	"""
	before = _casts(model)
	for node in before:
		x = operand(node)
		to = attribute(node, "to")
		inner = predecessor(node, "Cast")
		if inner and operand(inner).dtype == to and _keeps(to, x.dtype):
			x = operand(inner)
		if x.dtype == to:
			node.op_type = "Identity"
			node.attributes.clear()
			node.replace_input_with(0, x)
	if not any(attribute(node, "training_mode") for node in model.graph.all_nodes()):  # which onnx-ir 1.0 would drop
		common.RemoveUnusedNodesPass()(model)
	return len(before) - len(_casts(model))


def _casts(model: ir.Model) -> list[ir.Node]:
	return [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == ("", "Cast")]


def _keeps(own: int, other: ir.DataType | None) -> bool:
	return {own, other} <= _PLAIN and other is not None and np.can_cast(ir.DataType(own).numpy(), other.numpy())
