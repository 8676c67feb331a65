"""Loads an ONNX file that anything may have written, or says what is wrong with it. Needs no torch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from ..artifact.file_kinds import AGAIN, IR_VERSION_FIELD, checkpoint_kind, head_of
from ..artifact.files import user_path
from ..backend.plan_header import read_header
from ..errors import ExportError, summarize

_LARGEST_FILE = 2**31 - 1
_SMALL = 2**24
"""A map holds its file open, and a model can have a file for each tensor. So those up to this size are read."""


@dataclass(frozen=True)
class OnnxFile:
	"""A loaded ONNX model, with the paths that it was read from."""

	path: Path
	model: ir.Model
	parts: set[Path]
	"""The file, and those of its external data."""

	@property
	def writer(self) -> str:
		"""The name and version of the exporter that wrote the file."""
		return " ".join(filter(None, (self.model.producer_name, self.model.producer_version))) or "an unnamed exporter"


def read_onnx(path: Path) -> OnnxFile:
	"""Loads an ONNX file, or says what is wrong with it. External data is mapped, and not read."""
	path = user_path(path)
	head = head_of(path, "an ONNX file")
	if kind := checkpoint_kind(head):
		raise ExportError(f"{path} is {kind}, not an ONNX file.", remedy="Export its model with `torch2trtkit export`.")
	if read_header(path):
		raise ExportError(f"{path} is a TensorRT engine, not an ONNX file.")
	if path.stat().st_size > _LARGEST_FILE:
		raise ExportError(f"{path} is over 2 GiB, which no ONNX file can be.", remedy="Save it with external data.")
	try:
		proto = onnx.ModelProto.FromString(path.read_bytes())
	except DecodeError:
		proto = onnx.ModelProto()
	if not (proto.graph.output and proto.opset_import):
		if head.startswith(IR_VERSION_FIELD):
			raise ExportError(f"{path} is cut short or damaged, at {path.stat().st_size} bytes.", remedy=AGAIN)
		raise ExportError(f"{path} is not an ONNX file.")
	if proto.graph.sparse_initializer:
		raise ExportError(
			f"{path} has sparse weights, which TensorRT cannot read.", remedy="Export it with dense ones."
		)
	try:
		_require_text(path, proto)
		model = ir.from_proto(proto)
		model.graph.sort()
		_require_connected(path, model)
		_require_typed_attributes(path, model)
		return OnnxFile(path, model, {path, *_load_tensors(path, model)})
	except ExportError:
		raise
	except Exception as error:
		raise ExportError(f"{path} is damaged: {summarize(error.__cause__ or error)}", remedy=AGAIN) from error


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
	"""Yields the main graph, those of the model's functions, and all their subgraphs."""
	for graph in (model.graph, *(function.graph for function in model.functions.values())):
		yield graph
		yield from graph.subgraphs()


def _require_text(path: Path, message: Message) -> None:
	"""Raises if a name in the file is not UTF-8.

	protobuf hands over a string that is not UTF-8 as bytes. Comments may be in any encoding, and are dropped.
	"""
	if isinstance(message, onnx.TensorProto):  # listing its fields would copy the weights
		names = ("name", "doc_string", "external_data", "metadata_props")
		fields = [(message.DESCRIPTOR.fields_by_name[name], getattr(message, name)) for name in names]
	else:
		fields = message.ListFields()
	for field, value in fields:
		if field.type not in (field.TYPE_MESSAGE, field.TYPE_STRING):
			continue
		items: list[Any] = [value] if isinstance(value, Message | str | bytes) else list(value)
		for item in items:
			if field.name == "metadata_props" and bytes in (type(item.key), type(item.value)):
				value.remove(item)
			elif isinstance(item, Message):
				_require_text(path, item)
			elif isinstance(item, bytes) and field.name == "doc_string":
				message.ClearField(field.name)
			elif isinstance(item, bytes):
				raise ExportError(f"{path} is damaged: the {field.name} {item[:80]!r} is not UTF-8.", remedy=AGAIN)


def _require_connected(path: Path, model: ir.Model) -> None:
	for graph in graphs(model):
		for value in (*graph.outputs, *(value for node in graph for value in node.inputs)):
			if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
				raise ExportError(f"{path} is damaged: it uses {value.name!r}, which nothing in it makes.")


def _require_typed_attributes(path: Path, model: ir.Model) -> None:
	for node in (node for graph in graphs(model) for node in graph):
		for name, attribute in node.attributes.items():
			if attribute.type == ir.AttributeType.UNDEFINED and not attribute.is_ref():
				raise ExportError(f"{path} is damaged: {name!r} of a {node.op_type} node has no type.", remedy=AGAIN)


def _load_tensors(path: Path, model: ir.Model) -> set[Path]:
	found: set[Path] = set()
	maps: dict[Path, np.ndarray] = {}

	def loaded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
		if isinstance(tensor, ir.ExternalTensor):
			found.add(data := _data_file(path, str(tensor.location)))
			return _mapped(data, tensor, maps)
		if math.prod(tensor.shape.numpy()) > 8 * path.stat().st_size:
			raise ExportError(f"{path} is damaged: {tensor.name!r} has the shape {tensor.shape}, but not its values.")
		tensor.numpy()
		return tensor

	for graph in graphs(model):
		for value in graph.initializers.values():
			assert value.const_value is not None
			value.const_value = loaded(value.const_value)
		for node in graph:
			for name, attribute in list(node.attributes.items()):
				if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
					node.attributes[name] = ir.AttrTensor(name, loaded(attribute.value))
				elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
					node.attributes[name] = ir.AttrTensors(name, list(map(loaded, attribute.value)))
	return found


def _data_file(path: Path, location: str) -> Path:
	"""Returns the path of a file of external data. Raises if it is missing, or outside the model's folder.

	A hub's cache makes both files links into one other folder, which is the model's folder too.
	"""
	data = path.parent / location
	written = PureWindowsPath(location)  # which knows both kinds of slash
	homes = path.parent.resolve(), path.resolve().parent
	if written.anchor or ".." in written.parts or not any(map(data.resolve().is_relative_to, homes)):
		raise ExportError(
			f"{path} keeps its weights in {location!r}, which is outside its folder.",
			remedy="It is not read, as any file of yours could so end up in the engine. Get a sound copy of the model.",
		)
	if not data.is_file():
		raise ExportError(f"{path} keeps its weights in {location!r}, which is missing.", remedy="Copy that file too.")
	return data


def _mapped(data: Path, tensor: ir.ExternalTensor, maps: dict[Path, np.ndarray]) -> ir.TensorProtocol:
	shape = tensor.shape.numpy()
	start = tensor.offset or 0
	if tensor.dtype.bitwidth < 8:
		raise ExportError(f"{tensor.name!r} is {tensor.dtype.name}, and weights of under 8 bits are not supported.")
	if not math.prod(shape):
		return ir.Tensor(np.zeros(shape, tensor.dtype.numpy()), tensor.dtype, name=tensor.name)
	size = data.stat().st_size
	end = start + math.prod(shape) * tensor.dtype.bitwidth // 8
	if size < 1024:
		head_of(data, "the model's weights")
	if start < 0 or end > size:
		raise ExportError(f"{data} is cut short: it has {size} bytes, and the weights need {end}.", remedy=AGAIN)
	if data not in maps:
		maps[data] = np.asarray(np.memmap(data, np.uint8, "r")) if size > _SMALL else np.fromfile(data, np.uint8)
	array = maps[data][start:end]
	return ir.Tensor(array.view(tensor.dtype.numpy()).reshape(shape), tensor.dtype, name=tensor.name)
