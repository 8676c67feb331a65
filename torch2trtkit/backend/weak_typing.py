"""Makes TensorRT 8 follow the graph's types. Left alone, its fp16 flag lets it run any layer in half precision."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

ROUNDED = "TensorRT has no float32 form of a fused region, so boxes or scores may be rounded to half; fp32 avoids that"
_OUTPUT_TYPE_ONLY = ("CAST", "IDENTITY", "SHUFFLE")
"""They compute nothing. With a precision on a dynamic shuffle, 8.5 fails in myelinTensorSetMaskDimension."""


def pin_fp32(trt: Any, network: Any, config: Any, is_fp32: Mapping[str, bool]) -> set[str]:
	"""Allows fp16, and pins each layer that the graph has in float32. Returns the names of the pinned tensors.

	The parser names a node's last tensor after the ONNX value. The node's other layers are found by walking back from
	there until the next named tensor.
	"""
	config.set_flag(trt.BuilderFlag.FP16)
	floats = (trt.float32, trt.float16)
	wanted = {name for name, fp32 in is_fp32.items() if fp32}
	for index in reversed(range(network.num_layers)):
		layer = network.get_layer(index)
		outputs = [layer.get_output(number) for number in range(layer.num_outputs)]
		if not any(tensor.name in wanted for tensor in outputs):
			continue
		inputs = [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]
		wanted.update(tensor.name for tensor in inputs if tensor.name not in is_fp32)
		if layer.type == trt.LayerType.SHAPE:
			continue
		if layer.type.name not in _OUTPUT_TYPE_ONLY and any(tensor.dtype in floats for tensor in inputs + outputs):
			layer.precision = trt.float32
		for number, tensor in enumerate(outputs):
			if tensor.dtype in floats:
				layer.set_output_type(number, trt.float32)
	if wanted:  # 8.5 fails on a quantized ResNet under this flag, even with no pin
		config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
	return wanted


def pin_half_products(trt: Any, network: Any, pinned: Collection[str]) -> None:
	"""Pins to fp16 each matrix product whose output is not `pinned` to float32.

	TensorRT 8 times a fused region once in each type, and on a busy GPU a whole transformer can end up in float32.
	"""
	for layer in map(network.get_layer, range(network.num_layers)):
		if layer.type == trt.LayerType.MATRIX_MULTIPLY and layer.get_output(0).name not in pinned:
			layer.precision = trt.float16


def fp32_regions(trt: Any, network: Any, pinned: Collection[str], notes: list[str]) -> Any:
	"""Returns an algorithm selector that keeps `pinned` tensors in float32 at the edges of a fused region.

	TensorRT 8 gives all of a region's inputs and outputs one type, whatever the pins say, which can round boxes. A
	selector sees no tensor's name, so those that may be half are known by their shapes.
	"""
	layers = [network.get_layer(index) for index in range(network.num_layers)]
	tensors = [layer.get_output(number) for layer in layers for number in range(layer.num_outputs)]
	floats = [tensor for tensor in tensors if tensor.dtype in (trt.float32, trt.float16)]
	half = {tuple(t.shape) for t in floats} - {tuple(t.shape) for t in floats if t.name in pinned}

	def rounds(context: Any, choice: Any, end: int) -> bool:
		if choice.get_algorithm_io_info(end).dtype != trt.float16:
			return False
		least, _, most = context.get_shape(end)
		return tuple(low if low == high else -1 for low, high in zip(least, most)) not in half

	class Selector(trt.IAlgorithmSelector):
		def select_algorithms(self, context: Any, choices: Sequence[Any]) -> list[int]:
			if not context.name.startswith("{ForeignNode"):
				return []  # any
			ends = range(context.num_inputs + context.num_outputs)
			exact = [n for n, choice in enumerate(choices) if not any(rounds(context, choice, end) for end in ends)]
			if not exact and ROUNDED not in notes:
				notes.append(ROUNDED)
			return exact

		def report_algorithms(self, contexts: Any, choices: Any) -> None:
			pass

	return Selector()


def relax_pins(trt: Any, config: Any) -> None:
	"""Turns the precision constraints into preferences, which hold wherever a kernel exists for them.

	On 8.5, EfficientNMS_TRT does not build under a strict constraint.
	"""
	config.clear_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
	config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
