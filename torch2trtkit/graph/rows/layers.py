"""The rules for operators that work along some axes and leave the others apart: convolutions, norms, reductions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..edit import INT32, INT64, RECURRENT
from . import sizes
from .sizes import Size
from .tensor import BY_SIZE, MIXES, Call, NotShown, Rule, Tensor, moved, with_size

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def _require_apart(call: Call, axes: Collection[int]) -> None:
	"""The node works along `axes` of its first input, and its other inputs are weights or settings."""
	if call[0].axis in axes:
		raise NotShown(MIXES)
	call.require_shared(1)


def _along(axes: Callable[[Call], Collection[int]]) -> Rule:
	"""The rule for an operator that works along `axes`, and keeps the batch on the axis where it is."""

	def rule(call: Call) -> list[Tensor]:
		_require_apart(call, axes(call))
		return call.results(call[0])

	return rule


def _from(first: int) -> Rule:
	return _along(lambda call: range(first, call[0].rank))


def _softmax_axes(call: Call) -> Collection[int]:
	return [call.axis(-1)] if call.opset >= 13 else range(call.axis(1), call[0].rank)


def _norm_axes(call: Call) -> Collection[int]:
	"""The scale and the bias may reach further out than the statistics."""
	return range(min(call.axis(-1), *(call[0].rank - weight.rank for weight in call.given[1:])), call[0].rank)


def _batch_norm_axes(call: Call) -> Collection[int]:
	return range(call[0].rank) if call.attribute("training_mode") or len(call.node.outputs) > 1 else [1]


def _quantization_axes(call: Call) -> Collection[int]:
	if call.attribute("block_size"):
		return range(call[0].rank)
	return [] if sizes.product(call[1].shape) == 1 else [call.axis(1)]


def _window(call: Call) -> list[Tensor]:
	"""Convolution and pooling, whose sizes are worked out so that two ways to one size can be seen to agree."""
	data = call[0]
	is_conv = call.node.op_type == "Conv"
	_require_apart(call, range(1 if is_conv else 2, data.rank))
	result, *indices = call.results(data)
	count = data.rank - 2
	padding = call.attribute("auto_pad", "NOTSET")
	kernel = call[1].shape[2:] if is_conv else call.attribute("kernel_shape")
	strides, dilations = (call.attribute(name, [1] * count) for name in ("strides", "dilations"))
	pads = call.attribute("pads", [0] * 2 * count)
	shape = list(result.shape)
	for axis, (size, stride) in enumerate(zip(data.shape[2:], strides)):
		reach = (kernel[axis] - 1) * dilations[axis] + 1
		span = size - 1 if padding.startswith("SAME") else size + pads[axis] + pads[axis + count] - reach
		if not call.attribute("ceil_mode"):
			shape[axis + 2] = sizes.floor_quotient(span, stride) + 1
	result = replace(result, shape=tuple(shape))
	counted = NotShown("counts its indices through the whole batch", call.node) if data.axis is not None else None
	return [result, *(replace(result, dtype=index.dtype, problem=counted) for index in indices)]


def _reduced(call: Call, axes: Sequence[int]) -> Tensor:
	_require_apart(call, axes)
	data = call[0]
	kept = [axis for axis in range(data.rank) if axis not in axes or call.attribute("keepdims", 1)]
	shape = tuple(1 if axis in axes else data.shape[axis] for axis in kept)
	return Tensor(shape, data.dtype, None if data.axis is None else kept.index(data.axis), data.outer)


def _reduce(call: Call) -> Tensor:
	everything = [] if call.attribute("noop_with_empty_axes") else range(call[0].rank)
	return _reduced(call, call.axes(1, call[0].rank) or everything)


def _as_places(tensor: Tensor, length: Size) -> Tensor:
	return replace(tensor, dtype=INT64, bounds=(0, max(sizes.bounds(length)[1] - 1, 0)))


def _arg_extreme(call: Call) -> Tensor:
	return _as_places(_reduced(call, [call.axis()]), call[0].shape[call.axis()])


def _top_k(call: Call) -> list[Tensor]:
	data = call[0]
	axis = call.axis(-1)
	_require_apart(call, [axis])
	values = moved(data, with_size(data.shape, axis, (call.sizes(1, "k") or [0])[0]), data.axis)
	return [values, _as_places(values, data.shape[axis])]


def _pad(call: Call) -> Tensor:
	data = call[0]
	pads = call.sizes(1, "pads") or []
	axes = call.axes(3, data.rank) or range(data.rank)
	shape = data.shape
	for axis, before, after in zip(axes, pads, pads[len(axes) :]):
		_require_apart(call, [] if before == after == 0 else [axis])
		shape = with_size(shape, axis, shape[axis] + before + after)
	filler = call[2].bounds if call.get(2) else (call.attribute("value", 0),) * 2
	return moved(data, shape, data.axis, bounds=sizes.hull([data.bounds, filler]))


def _resize(call: Call) -> Tensor:
	data = call[0]
	call.require_shared(1)
	lengths = call.sizes(3)
	given = lengths or call.sizes(2 if call.opset > 10 else 1) or []
	axes = [axis % data.rank for axis in call.attribute("axes", range(data.rank))]
	(result,) = call.results(data)
	shape = [size if axis in axes else data.shape[axis] for axis, size in enumerate(result.shape)]
	if call.attribute("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn") or (
		call.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
	):
		raise NotShown("has a mode that is not followed")
	for axis, number in zip(axes, given, strict=True):
		if sizes.is_whole(number):
			shape[axis] = number if lengths else number * data.shape[axis]
		if axis == data.axis and number != (data.shape[axis] if lengths else 1):
			raise NotShown(MIXES)
		if axis != data.axis and sizes.is_batched(number):
			raise NotShown(BY_SIZE)
	return replace(result, shape=tuple(shape))


def _side_by_side(call: Call, axes: dict[int, int]) -> Tensor:
	"""The first input, if each input in `axes` has the batch on that axis and the others are weights."""
	given = {index: tensor for index, tensor in enumerate(call.inputs) if tensor is not None}
	if all(tensor.axis is None for tensor in given.values()):
		return call[0]
	if any(tensor.axis != axes.get(index) for index, tensor in given.items()):
		raise NotShown(MIXES)
	return replace(call[0], outer=call.aligned(tensor for index, tensor in given.items() if index in axes))


def _recurrent(call: Call) -> list[Tensor]:
	axis = 0 if call.attribute("layout") else 1
	like = _side_by_side(call, {0: axis, 4: 0, 5: axis, 6: axis})
	return [*call.results(like, 2 * axis)[:1], *call.results(like)[1:]]


def _one_hot(call: Call) -> list[Tensor]:
	call.require_shared(1)
	new = call.attribute("axis", -1) % (call[0].rank + 1)
	return call.results(call[0], None if call[0].axis is None else call[0].axis + (call[0].axis >= new))


def _dropout(call: Call) -> list[Tensor]:
	if call.sizes(2) not in (None, [0]):
		raise NotShown("draws random numbers")
	return call.results(call[0])


def efficient_nms(call: Call) -> list[Tensor]:
	"""Follows the batch through TensorRT's NMS plugin, which takes each image on its own."""
	like = _side_by_side(call, {0: 0, 1: 0})
	rows = call.attribute("max_output_boxes")
	tails = [((1,), INT32), ((rows, 4), like.dtype), ((rows,), like.dtype), ((rows,), INT32)]
	return [Tensor((like.shape[0], *tail), dtype, like.axis, like.outer) for tail, dtype in tails]


def _cumulative_axes(call: Call) -> Collection[int]:
	return call.axes(1, call[0].rank) or []


RULES: dict[str, Rule] = {
	**{f"Reduce{name}": _reduce for name in _REDUCTIONS.split()},
	**dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
	**dict.fromkeys(("AveragePool", "Conv", "LpPool", "MaxPool"), _window),
	**dict.fromkeys(("Col2Im", "ConvTranspose", "DepthToSpace", "GroupNormalization", "LRN"), _from(1)),
	**dict.fromkeys(("InstanceNormalization", "SpaceToDepth"), _from(1)),
	**dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _along(_quantization_axes)),
	**dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), _from(2)),
	**dict.fromkeys(RECURRENT, _recurrent),
	**dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _along(_softmax_axes)),
	**dict.fromkeys(("LayerNormalization", "RMSNormalization"), _along(_norm_axes)),
	"BatchNormalization": _along(_batch_norm_axes),
	"CumSum": _along(_cumulative_axes),
	"DeformConv": lambda call: call.results(_side_by_side(call, {0: 0, 2: 0, 4: 0})),
	"Dropout": _dropout,
	"GridSample": lambda call: call.results(_side_by_side(call, {0: 0, 1: 0})),
	"LpNormalization": _along(lambda call: [call.axis(-1)]),
	"OneHot": _one_hot,
	"Pad": _pad,
	"Resize": _resize,
	"STFT": _from(1),
	"TopK": _top_k,
	"Trilu": _along(lambda call: range(call[0].rank - 2, call[0].rank)),
}
