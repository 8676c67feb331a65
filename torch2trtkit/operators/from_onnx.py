"""ONNX's operators in torch's, whose rewrites then apply. Attributes come by name."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, library
from torchvision import ops

from .rewrites import suppression
from .rewrites.basics import along
from .rewrites.rules import RULES, aten

Ints = list[int]
Given = Tensor | None
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}

_NMS = "torch2trtkit::keep"  # torchvision's nms, with its threshold in a tensor
library.define(_NMS, "(Tensor boxes, Tensor scores, Tensor threshold) -> Tensor")
library.impl(_NMS, "cpu", lambda boxes, scores, at: ops.nms(boxes, scores, at.item()))
library.register_fake(_NMS, lambda boxes, *_: boxes.new_empty(library.get_ctx().new_dynamic_size()).long())
RULES[torch.ops.torch2trtkit.keep.default] = suppression.nms


def _scatter(x: Tensor, index: Tensor, updates: Tensor, reduction: str, axis: int = 0) -> Tensor:
	index = torch.where(index < 0, index + x.shape[axis], index).long()
	return x.scatter_reduce(axis, index, updates, _REDUCTIONS[reduction])


def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
	places = torch.arange(x.numel()).reshape(x.shape)[index.unbind(-1)]
	return _scatter(x.flatten(), places.flatten(), updates.flatten(), reduction).reshape(x.shape)


def _write(x: Tensor, update: Tensor, starts: Given = None, axis: int = -2, mode: str = "linear") -> Tensor:
	index = along(torch.arange(update.shape[axis]), x.ndim - 1 - axis % x.ndim)
	index = index if starts is None else index + along(starts, x.ndim - 1)
	return x.scatter(axis, (index % x.shape[axis] if mode == "circular" else index).expand(update.shape), update)


def _shift(x: Tensor, count: Tensor, direction: str) -> Tensor:
	count = torch.where(count < 0, 64, count)
	return x << count if direction == "LEFT" else x >> count


def _cumprod(x: Tensor, axis: int, exclusive: int = 0, reverse: int = 0) -> Tensor:
	if reverse:
		return _cumprod(x.flip(axis), axis, exclusive).flip(axis)
	if exclusive:
		x = torch.cat([torch.ones_like(x.narrow(axis, 0, 1)), x], axis).narrow(axis, 0, x.shape[axis])
	return x.cumprod(axis)


def _compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
	return (x.flatten() if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


def _unique(x: Tensor, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
	values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=axis)
	inverse, counts = (aten._to_copy(n.flatten(), dtype=torch.int64) for n in (inverse, counts))  # floats in 2.11
	first = inverse.argsort(stable=True)[counts.cumsum(0) - counts]
	if sorted:
		return values, first, inverse, counts
	is_first = first[inverse] == torch.arange(inverse.shape[0])
	order = inverse[is_first]
	return values.index_select(axis or 0, order), first[order], (is_first.cumsum(0) - 1)[first[inverse]], counts[order]


def _dft(x: Tensor, length: int | None = None, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
	z = torch.view_as_complex(x) if x.shape[-1] == 2 else x[..., 0]
	y = getattr(torch.fft, "i" * inverse + "r" * onesided + "fft")(z, length, axis % x.ndim)
	return torch.view_as_real(y) if y.is_complex() else y[..., None]


def _col2im(x: Tensor, size: Ints, block: Ints, dilations: Any = 1, pads: Any = (0,) * 4, strides: Any = 1) -> Tensor:
	top, left, bottom, right = pads
	padded = F.fold(x, (top + size[0] + bottom, left + size[1] + right), tuple(block), dilations, 0, strides)
	return padded[..., top : top + size[0], left : left + size[1]]


def _unpool(x: Tensor, index: Tensor, shape: Ints | None = None, *, kernel_shape: Ints, **options: Any) -> Tensor:
	rank = len(kernel_shape)
	pads = options.get("pads", [0] * 2 * rank)
	axes = zip(x.shape[2:], options.get("strides", [1] * rank), kernel_shape, pads, pads[rank:])
	shape = shape or [*x.shape[:2], *((n - 1) * step + k - start - end for n, step, k, start, end in axes)]
	rows = (part.reshape(1, 1, -1) for part in (x, index))  # ONNX counts through the whole tensor
	return aten.max_unpool2d(*rows, [1, math.prod(shape)]).reshape(shape)


def _deform(
	x: Tensor, weight: Tensor, offset: Tensor, bias: Given = None, mask: Given = None, **options: Any
) -> Tensor:
	top, left, bottom, right = options.get("pads", [0] * 4)
	x = F.pad(x, (left, right, top, bottom))
	return ops.deform_conv2d(x, offset, weight, bias, options.get("strides", 1), 0, options.get("dilations", 1), mask)


def _roi_align(x: Tensor, boxes: Tensor, images: Tensor, mode: str = "avg", **options: Any) -> Tensor:
	if mode != "avg":
		raise ValueError(f"mode={mode}")
	return ops.roi_align(
		x,
		torch.cat([images[:, None].to(boxes.dtype), boxes], 1),
		(options.get("output_height", 1), options.get("output_width", 1)),
		options.get("spatial_scale", 1.0),
		options.get("sampling_ratio", 0),
		options.get("coordinate_transformation_mode", "half_pixel") == "half_pixel",
	)


def _nms(boxes: Tensor, scores: Tensor, *limits: Given, center_point_box: int = 0) -> Tensor:
	most, overlap, least = (
		torch.tensor(default) if given is None else given.reshape(())
		for default, given in zip((0, 0.0, -math.inf), (*limits, None, None, None))
	)
	scores = F.pad(scores, (0, 1), value=-math.inf)  # torch cannot bound a selection from a single box
	batch, classes, count = scores.shape
	a, b = F.pad(boxes, (0, 0, 0, 1)).split(2, 2)
	a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
	boxes = torch.cat([a.minimum(b), a.maximum(b)], 2)
	kept = (torch.ops.torch2trtkit.keep(boxes[n], row, overlap) for n in range(batch) for row in scores[n])
	rows = [torch.full((count,), -1).scatter(0, torch.arange(row.shape[0]), row) for row in kept]
	index = torch.stack(rows).reshape(scores.shape)
	is_kept = (index >= 0) & (scores.gather(2, index.clamp(min=0)) > least) & (torch.arange(count) < most)
	image, label, place = is_kept.nonzero().unbind(1)
	return torch.stack([image, label, index.flatten()[(image * classes + label) * count + place]], 1)


def _per_axis(setting: Given, x: Tensor, axis: int) -> Any:
	if setting is None:
		return 0
	return along(setting, x.ndim - 1 - axis % x.ndim) if setting.numel() > 1 else setting.sum()


def _quantize(x: Tensor, scale: Tensor, zero: Given = None, axis: int = 1, *, codes: Ints) -> Tensor:
	return ((x / _per_axis(scale, x, axis)).round() + _per_axis(zero, x, axis)).clamp(*codes)


def _dequantize(x: Tensor, scale: Tensor, zero: Given = None, axis: int = 1) -> Tensor:
	return (x - _per_axis(zero, x, axis)).float() * _per_axis(scale, x, axis)


def _product(a: Tensor, b: Tensor, a_zero: Given = None, b_zero: Given = None) -> Tensor:
	return (a - _per_axis(a_zero, a, -2)) @ (b - _per_axis(b_zero, b, -1))


IN_TORCH: dict[str, Any] = {
	**{f"Bitwise{name}": getattr(torch, f"bitwise_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
	"BitShift": _shift,
	"Col2Im": _col2im,
	"Compress": _compress,
	"CumProd": _cumprod,
	"DeformConv": _deform,
	"DequantizeLinear": _dequantize,
	"Det": torch.linalg.det,
	"DFT": _dft,
	"Expm1": torch.expm1,
	"Log1p": torch.log1p,
	"MatMulInteger": _product,
	"MaxUnpool": _unpool,
	"NonMaxSuppression": _nms,
	"QuantizeLinear": _quantize,
	"RoiAlign": _roi_align,
	"ScatterElements": _scatter,
	"ScatterND": _scatter_nd,
	"TensorScatter": _write,
	"Unique": _unique,
}
"""Small integers come as int32, and each result is cast to the node's type."""
AS_NUMBERS = {"Col2Im": (1, 2), "CumProd": (1,), "DFT": (1,), "MaxUnpool": (2,)}
"""The inputs that come as Python numbers, and so must be constant."""
