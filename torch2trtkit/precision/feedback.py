"""Rounds a convolution's weights so that their errors cancel on inputs like the samples.

The elements of a patch are strongly correlated, most of all in an image. So the weights are rounded one at a time, and
those that are left make up for the error, by least squares (Frantar et al., "GPTQ", 2023).
"""

import hashlib
import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from ..graph.edit import Builder, attribute, constant, operand, weight_of

_LARGEST_PATCH = 640
"""In elements. The work grows with its cube, and the errors of a larger patch mostly cancel by themselves."""
_ROWS = 8
_SIDE = 16
"""Of each sample, so many items and so much of the middle of each axis leave ONNX Runtime."""
_DAMPING = 1e-3


def has_small_patches(node: ir.Node) -> bool:
	"""Returns whether the node is a convolution whose patches are small enough for error-compensated rounding."""
	weight = constant(operand(node, 1)) if node.op_type == "Conv" else None
	return weight is not None and weight.ndim <= 4 and 1 < weight[0].size <= _LARGEST_PATCH


def window(layer: ir.Node) -> ir.Value:
	"""Adds the nodes that cut out the part of a convolution's input which `PatchCovariances.observe` takes."""
	op = Builder(layer)
	value = operand(layer)
	weight = weight_of(layer)
	shape = op("Shape", value)
	side = op.constant([_SIDE])
	axes = op.constant(list(range(2, weight.ndim)))
	starts = op("Div", op("Sub", op("Gather", shape, axes), side), [2])
	starts = op("Div", op("Add", starts, op("Abs", starts)), [2])  # opset 11 has no Max for integers
	rows = op("Slice", value, [0], [_ROWS])
	return op("Slice", rows, starts, op("Add", starts, side), axes)


class PatchCovariances:
	"""Collects the covariance of the patches that each of some convolutions reads, group by group."""

	def __init__(self, layers: Collection[ir.Node] = ()) -> None:
		self._layers = {str(node.name): node for node in layers}
		self._moments: dict[str, tuple[int, np.ndarray, np.ndarray]] = {}
		self._rounded: dict[tuple[str, bytes], np.ndarray] = {}

	def observe(self, windows: Mapping[str, np.ndarray]) -> None:
		"""Adds the patches of one run. `windows` holds each layer's input as "NAME.window"."""
		for name, node in self._layers.items():
			weight = weight_of(node)
			array = windows[f"{name}.window"]
			steps = attribute(node, "dilations", [1] * (weight.ndim - 2))
			spans = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], steps)]
			if not array.size or np.less(array.shape[2:], spans).any():
				continue
			spatial = tuple(range(2, array.ndim))
			taps = [slice(None)] * array.ndim + [slice(None, None, step) for step in steps]
			view = sliding_window_view(array, spans, spatial)[tuple(taps)]
			patches = np.moveaxis(view, (0, *spatial), range(-len(spatial) - 1, 0))
			patches = patches.reshape(attribute(node, "group", 1), weight[0].size, -1).astype(np.float64)
			count, sums, products = self._moments.get(name, (0, np.zeros(()), np.zeros(())))
			products = products + patches @ patches.swapaxes(1, 2)
			self._moments[name] = count + patches.shape[2], sums + patches.sum(2), products

	def rounded(self, name: str, weight: np.ndarray, step: np.ndarray, gains: np.ndarray | None) -> np.ndarray:
		"""Rounds a layer's weights to at most 127 multiples of `step`, so that the errors cancel.

		`gains` are what the input's channels are multiplied by.
		"""
		if name not in self._moments:
			return _nearest(weight / step) * step
		key = name, hashlib.sha256(np.ascontiguousarray(weight).data).digest()
		if key not in self._rounded:
			covariance = self._covariance(name)
			if gains is not None:
				factors = gains.repeat(math.prod(weight.shape[2:])).reshape(len(covariance), -1)
				covariance = covariance * factors[:, None] * factors[..., None]
			exact = (weight / step).reshape(len(covariance), -1, weight[0].size)
			self._rounded[key] = _codes(exact, covariance).reshape(weight.shape)
		return self._rounded[key] * step

	def _covariance(self, name: str) -> np.ndarray:
		"""The fewer the patches, the less of what they show is believed."""
		count, sums, products = self._moments[name]
		covariance = products / count - sums[:, None] * sums[..., None] / count**2
		return covariance * (1 + np.eye(size := sums.shape[1]) * size / count)


def _nearest(exact: np.ndarray) -> np.ndarray:
	return np.round(exact).clip(-127, 127)


def _codes(exact: np.ndarray, covariance: np.ndarray) -> np.ndarray:
	"""For weights [groups, outputs, patch] in units of their step."""
	variance = covariance.diagonal(axis1=1, axis2=2).mean(1)[:, None, None]
	damped = covariance / np.where(variance > 0, variance, np.inf) + _DAMPING * np.eye(covariance.shape[1])
	try:
		shares = np.linalg.cholesky(np.linalg.inv(damped)).swapaxes(1, 2)
	except np.linalg.LinAlgError:  # a mean so large that the covariance is only its rounding error
		return _nearest(exact).astype(np.int8)
	left = exact.astype(np.float64)
	errors = np.zeros(exact.shape)
	for place in range(exact.shape[2]):
		wanted = left[..., place] - (errors[..., :place] @ shares[:, :place, place, None])[..., 0]
		left[..., place] = _nearest(wanted)
		errors[..., place] = (wanted - left[..., place]) / shares[:, place, place, None]
	return left.astype(np.int8)
