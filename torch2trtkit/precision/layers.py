"""Arithmetic on the weights, biases and scales of quantized layers."""

import math

import numpy as np
import onnx_ir as ir

from ..graph.edit import Builder, argument, attribute, constant, weight_of

_PRODUCTS_PER_MOVE = 256
"""A GPU's tensor cores do roughly so many multiplications while its memory moves one half element."""


def as_scale(step: np.ndarray) -> np.ndarray:
	"""Rounds a quantization step to a normal fp16 number, held in float32.

	The graph then means the same with half scales and with float32 ones.
	"""
	half = np.finfo(np.float16)
	return np.clip(step, half.tiny, half.max).astype(np.float16).astype(np.float32)


def along_inputs(convolution: ir.Node, weight: np.ndarray, numbers: np.ndarray) -> np.ndarray:
	"""Lays out one number for each input channel so that it broadcasts against the weights."""
	groups = attribute(convolution, "group", 1)
	rows = numbers.reshape(groups, -1).repeat(len(weight) // groups, axis=0)
	return rows.reshape(*rows.shape, *[1] * (weight.ndim - 2))


def estimated_cost(layer: ir.Node, axis: int, read: int) -> float:
	"""Estimates how long a layer takes on `read` elements, in elements moved.

	`axis` has the weights' output channels.
	"""
	weight = weight_of(layer)
	stride = math.prod(attribute(layer, "strides", ()))
	groups = attribute(layer, "group", 1)
	places = read / (weight.shape[1 - axis] * groups) / (stride if layer.op_type == "Conv" else 1)
	written = places * weight.shape[axis] * (stride if layer.op_type == "ConvTranspose" else 1)
	return read + written + places * weight.size / _PRODUCTS_PER_MOVE


def add_to_bias(layer: ir.Node, amount: np.ndarray | float) -> None:
	"""Adds `amount` to the layer's bias. If it has none, `amount` must have a number for each channel."""
	bias = constant(argument(layer, 2))
	layer.resize_inputs(3)
	layer.replace_input_with(2, Builder(layer).number(amount if bias is None else bias + amount))


def correct_bias(layer: ir.Node, lost: np.ndarray, means: np.ndarray) -> None:
	"""Adds to the bias what rounding the weights took from the mean output.

	`lost` is the weights less their rounded values, and `means` holds the mean of each input channel.
	"""
	if argument(layer, 2) is not None and constant(argument(layer, 2)) is None:
		return
	if layer.op_type == "Conv":
		add_to_bias(layer, (lost * along_inputs(layer, lost, means)).reshape(len(lost), -1).sum(1))
	elif layer.op_type == "Gemm" and attribute(layer, "beta", 1) == 1 and not attribute(layer, "transA", 0):
		add_to_bias(layer, attribute(layer, "alpha", 1) * (lost if attribute(layer, "transB", 0) else lost.T) @ means)
