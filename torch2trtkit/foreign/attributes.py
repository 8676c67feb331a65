"""Mends nodes that are written for another opset than the one that their file states."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import ExportError
from ..graph import edit
from ..graph.edit import FLOAT, INT64, Builder, argument, attribute, constant
from ..provenance import source
from .interface import first_few

_INPUT_NAMES = {"k": "K", "value": "constant_value"}
_IDLE = ("broadcast", "consumed_inputs", "is_test")
OLD_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
"""How Upsample and Resize worked before opset 11, which made other ways the default."""


def mend_attributes(model: ir.Model) -> list[str]:
	"""Rewrites nodes into the form that the file's opset defines, and returns the lines for the report."""
	opset = model.opset_imports[""]
	mended = []
	for node in list(model.graph.all_nodes()):
		if node.domain == "" and onnx.defs.has(node.op_type, opset):
			op_type = node.op_type
			schema = onnx.defs.get_schema(node.op_type, opset)
			if op_type == "Upsample" and schema.deprecated:
				_upsample(node, opset)
				mended.append("Upsample")
			else:
				mended += [f"{name} of {op_type}" for name in (*_attributes(node, schema), *_inputs(node, schema))]
	found = first_few(list(dict.fromkeys(mended)))
	return [f"what was written for another opset is in the form of opset {opset}: {found}"] if mended else []


def _versions(op_type: str) -> Iterator[onnx.defs.OpSchema]:
	for opset in range(1, onnx.defs.onnx_opset_version() + 1):
		with suppress(onnx.defs.SchemaError):
			yield onnx.defs.get_schema(op_type, opset)


def _attributes(node: ir.Node, schema: onnx.defs.OpSchema) -> Iterator[str]:
	"""Turns each attribute that this opset lacks into the input of that name, or drops it if it has no effect."""
	formals = [formal.name for formal in schema.inputs]
	for name in [name for name in node.attributes if name not in schema.attributes]:
		value = node.attributes.pop(name).value
		formal = _INPUT_NAMES.get(name, name)
		if formal in formals and argument(node, index := formals.index(formal)) is None:
			if name in ("min", "max", "value"):
				dtype = edit.operand(node).dtype or FLOAT
			else:
				dtype = FLOAT if np.asarray(value).dtype.kind == "f" else INT64
			node.resize_inputs(max(len(node.inputs), index + 1))
			node.replace_input_with(index, Builder(node).constant([value] if name == "k" else value, dtype))
		elif not _says_nothing(node, name, value):
			raise _undefined(node, f"{name}={value!r}")
		yield name


def _says_nothing(node: ir.Node, name: str, value: object) -> bool:
	defaults = [
		schema.attributes[name].default_value for schema in _versions(node.op_type) if name in schema.attributes
	]
	if any(default.name and ir.serde.deserialize_attribute(default).value == value for default in defaults):
		return True
	return bool(defaults) and (name in _IDLE or (name, value) == ("num_outputs", len(node.outputs)))


def _inputs(node: ir.Node, schema: onnx.defs.OpSchema) -> Iterator[str]:
	"""Turns each constant input that was still an attribute in this opset into that attribute."""
	if len(node.inputs) <= schema.max_input:
		return
	latest = onnx.defs.get_schema(node.op_type).inputs
	for formal, value in list(zip(latest, node.inputs))[schema.max_input :]:
		name = next((old for old, new in _INPUT_NAMES.items() if new == formal.name), formal.name)
		if value is not None:
			if name not in schema.attributes or (array := constant(value)) is None:
				raise _undefined(node, f"the input {formal.name}")
			several = schema.attributes[name].type in (schema.AttrType.INTS, schema.AttrType.FLOATS)
			edit.set_attribute(node, name, array.ravel().tolist() if several else array.item())
			yield name
	node.resize_inputs(schema.max_input)


def _undefined(node: ir.Node, part: str) -> ExportError:
	return ExportError(
		f"{node.op_type} has {part}, which the file's opset does not define.",
		source.of_node(node),
		remedy="Export the file again, at the opset that it is meant to have.",
	)


def _upsample(node: ir.Node, opset: int) -> None:
	op = Builder(node)
	mode = attribute(node, "mode", "nearest").replace("bilinear", "linear")
	scales = argument(node, 1) or op.number(attribute(node, "scales"))
	if opset == 10:
		edit.replace(node, [op("Resize", edit.operand(node), scales, mode=mode)])
	else:
		edit.replace(node, [op("Resize", edit.operand(node), op.number([]), scales, mode=mode, **OLD_RESIZE)])
