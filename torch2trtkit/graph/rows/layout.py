"""The rules for operators that move elements about, or make a tensor from sizes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from . import sizes
from .arithmetic import broadcast
from .sizes import Size, at_least, is_batched, product, quotient
from .tensor import BY_PLACE, BY_SIZE, MIXES, Call, NotShown, Rule, Tensor, moved, of_constant, of_values, with_size


def _constant(call: Call) -> Tensor:
	((name, attribute),) = call.node.attributes.items()
	if name == "value":
		return of_constant(attribute.value)
	if not name.startswith(("value_int", "value_float")):
		raise NotShown("is of a kind that is not followed")
	return of_constant(ir.tensor(np.array(attribute.value, np.int64 if "int" in name else np.float32)))


def _shape(call: Call) -> Tensor:
	return of_values(call[0].shape[call.attribute("start", 0) : call.attribute("end")], ir.DataType.INT64)


def _batch_axis(call: Call, shape: Sequence[Size]) -> int | None:
	"""The one axis that may grow with the batch."""
	axes = [axis for axis, size in enumerate(shape) if is_batched(size)]
	if len(axes) > 1:
		raise NotShown("puts the batch on two axes")
	for axis in axes:
		call.each(shape[axis])
	return axes[0] if axes else None


def _reshaped(call: Call, shape: Sequence[Size]) -> Tensor:
	"""The elements keep their order, so as many lie outside the batch, and inside it, as before."""
	data = call[0]
	axis = _batch_axis(call, shape)
	if (data.axis is None) != (axis is None):
		raise NotShown(BY_SIZE if axis is not None else MIXES)
	if data.axis is None or axis is None:
		return moved(data, shape, None)
	share = call.each(data.shape[data.axis])
	new_share = call.each(shape[axis])

	def new_outer(outer: Size) -> Size | None:
		assert data.axis is not None
		found = quotient(product(data.shape[: data.axis]) * outer, product(shape[:axis]))
		if found is not None and quotient(new_share, found) is not None:
			return found
		inside = quotient(product(data.shape[data.axis + 1 :]) * share, outer * product(shape[axis + 1 :]))
		return None if inside is None else quotient(new_share, inside)

	outers = [new_outer(outer) for outer in ([1, share] if data.outer is None else [data.outer])]
	if outers == [1, new_share]:  # the new axis lies within one along which nothing changes
		return moved(data, shape, axis)
	for outer in outers:
		if outer is not None:
			return moved(data, shape, axis, outer=outer)
	raise NotShown("spreads the batch over several axes")


def _reshape(call: Call) -> Tensor:
	data = call[0]
	target = call.sizes(1) or []
	shape = []
	for axis, size in enumerate(target):
		copies = not call.attribute("allowzero") and axis < data.rank
		if copies and size in (0, data.shape[axis]):
			size = data.shape[axis]
		elif size != -1 and not at_least(size, int(copies)):  # it may turn out as 0 or -1, which are no lengths
			if is_batched(size):
				size = size if at_least(size, 0) and axis == data.axis else sizes.unknown(of=[size])
			elif copies and axis == data.axis and -1 in target:
				raise NotShown("has a size that is not known to be positive")
			else:
				size = sizes.any_length()
		shape.append(size)
	if -1 in shape:
		total = product(data.shape)
		rest = product(size for size in shape if size != -1)
		if (left := quotient(total, rest)) is None:
			# Each row runs alone too, so its elements divide evenly. Where that is plainly false, rows are cut.
			each, rest_each = (call.each(size) if is_batched(size) else size for size in (total, rest))
			if isinstance(each, int) and isinstance(rest_each, int):
				raise NotShown("cuts across the rows of the batch")
			left = sizes.unknown("/", (int(at_least(each, 1)), sizes.LONGEST), [each, rest_each])
			left = left * call.batch if is_batched(total) and not is_batched(rest) else left
		shape[shape.index(-1)] = left
	return _reshaped(call, shape)


def _flatten(call: Call) -> Tensor:
	return _reshaped(call, [product(call[0].shape[: call.axis(1)]), product(call[0].shape[call.axis(1) :])])


def _on_axes(data: Tensor, order: Sequence[int | None]) -> Tensor:
	"""`data` with these of its axes, and one of size 1 for each None."""
	if data.axis is not None and data.axis not in order:
		raise NotShown("removes the batch axis")
	shape = [1 if axis is None else data.shape[axis] for axis in order]
	return moved(data, shape, None if data.axis is None else order.index(data.axis))


def _squeeze(call: Call) -> Tensor:
	data = call[0]
	if not (axes := call.axes(1, data.rank)):
		if not all(isinstance(size, int) or at_least(size, 2) for size in data.shape):
			raise NotShown("removes every axis of size 1, which the batch or another dynamic axis may be")
		axes = [axis for axis, size in enumerate(data.shape) if size == 1]
	return _on_axes(data, [axis for axis in range(data.rank) if axis not in axes])


def _unsqueeze(call: Call) -> Tensor:
	rank = call[0].rank + len(call.sizes(1, "axes") or ())
	new = call.axes(1, rank) or []
	old = iter(range(rank))
	return _on_axes(call[0], [None if axis in new else next(old) for axis in range(rank)])


def _transpose(call: Call) -> Tensor:
	return _on_axes(call[0], list(call.attribute("perm", range(call[0].rank)[::-1])))


def _expanded(call: Call, data: Tensor, target: Sequence[Size]) -> Tensor:
	data = _on_axes(data, [*[None] * (len(target) - data.rank), *range(data.rank)])
	target = [*[1] * (data.rank - len(target)), *target]
	axis = _batch_axis(call, target)
	shape = [broadcast(*pair) for pair in zip(data.shape, target)]
	if data.axis is None and axis is not None and data.shape[axis] == 1:
		return moved(data, shape, axis, outer=None)
	if axis not in (None, data.axis) or (axis is None and data.axis is not None and target[data.axis] != 1):
		raise NotShown(BY_PLACE)
	return moved(data, shape if data.axis is None else with_size(shape, data.axis, data.shape[data.axis]), data.axis)


def _constant_of_shape(call: Call) -> Tensor:
	value = of_constant(call.attribute("value", ir.tensor(np.zeros(1, np.float32))))
	return _expanded(call, moved(value, (), None), call.sizes(0) or [])


def _tile(call: Call) -> Tensor:
	data = call[0]
	repeats = call.sizes(1) or []
	shape = [size * count for size, count in zip(data.shape, repeats, strict=True)]
	if (axis := _batch_axis(call, shape)) is None:
		return moved(data, shape, None)
	if data.axis is None:
		return moved(data, shape, axis, outer=None if data.shape[axis] == 1 else 1)
	return moved(data, shape, axis, outer=None if data.outer is None else data.outer * repeats[axis])


def _range(call: Call) -> Tensor:
	start, limit, delta = ((call.sizes(index) or [0])[0] for index in range(3))
	dtype = call[0].dtype
	whole = all(map(sizes.is_whole, (start, limit, delta)))
	if not any(map(is_batched, (start, limit, delta))):
		if not (whole and at_least(delta, 1)):
			return Tensor((sizes.any_length(),), dtype)
		length = sizes.larger(sizes.floor_quotient(limit - start + delta - 1, delta), 0)
		low = sizes.bounds(start)[0]
		return Tensor((length,), dtype, bounds=(low, max(low, sizes.bounds(limit)[1] - 1)))
	count = quotient(limit - start, delta)
	if count is None or is_batched(start) or is_batched(delta) or not (dtype.is_integer() and at_least(count, 0)):
		raise NotShown(BY_SIZE)
	share = call.each(count)
	ends = sizes.hull(map(sizes.bounds, (start, start + (share - 1) * delta)))
	return Tensor((count,), dtype, 0, step=share * delta, bounds=ends)


def _concat(call: Call) -> Tensor:
	parts = [part for part in call.given if part.shape[call.axis()] != 0] or call.given
	first = parts[0]
	axis = call.axis()
	if any(part.axis != first.axis for part in parts):
		raise NotShown(BY_PLACE)
	shape = [
		next((size for size in column if isinstance(size, int)), column[0]) for column in zip(*(p.shape for p in parts))
	]
	length = sum(part.shape[axis] for part in parts)
	result = moved(first, with_size(shape, axis, length), first.axis, bounds=sizes.hull(p.bounds for p in parts))
	if first.axis == axis:  # whole batches, one after the other
		inner, *others = {call.inner(part) for part in parts}
		if others or inner is None or (outer := quotient(call.each(length), inner)) is None:
			raise NotShown("joins batches whose rows are of different lengths")
		result = replace(result, outer=outer)
	elif first.axis is not None:
		result = replace(result, outer=call.aligned(parts))
	if all(part.step == first.step for part in parts):
		return result
	are_columns = axis == first.rank - 1 and all(part.shape[axis] == 1 and not part.problem for part in parts)
	return replace(result, problem=NotShown(BY_PLACE, call.node), columns=tuple(parts) if are_columns else ())


def _part(call: Call, data: Tensor, axis: int, start: Size, length: Size) -> Tensor:
	"""A run of elements along an axis. On the batch axis it must be made of whole batches."""
	shape = with_size(data.shape, axis, length)
	if axis != data.axis:
		if is_batched(start) or is_batched(length):
			raise NotShown(BY_SIZE)
		return moved(data, shape, data.axis)
	if start == 0 and length == data.shape[axis]:
		return moved(data, shape, axis)
	whole = (call.inner(data) or 0) * call.batch
	skipped = quotient(start, whole)
	outer = quotient(length, whole)
	if skipped is None or outer is None or is_batched(skipped) or is_batched(outer):
		raise NotShown("takes only some rows of the batch")
	return moved(data, shape, axis, outer=None if data.outer is None else outer)


def _position(index: Size, length: Size) -> Size:
	"""Where a slice with a positive step starts or ends."""
	if at_least(index, sizes.LONGEST) or at_least(-sizes.LONGEST, index):
		return length if at_least(index, 0) else 0
	if at_least(index, 0):
		return sizes.smaller(index, length)
	if at_least(-1, index):
		return sizes.larger(length + index, 0)
	return sizes.unknown("position", (0, sizes.LONGEST), [index, length])


def _slice(call: Call) -> Tensor:
	data = call[0]
	starts = call.sizes(1, "starts") or []
	ends = call.sizes(2, "ends") or []
	axes = call.axes(3, data.rank) or range(len(starts))
	for axis, start, end, step in zip(axes, starts, ends, call.sizes(4) or [1] * len(starts)):
		length = data.shape[axis]
		if step != 1 and (axis == data.axis or any(map(is_batched, (start, end, step)))):
			raise NotShown(BY_PLACE)
		if at_least(step, 1):
			start = _position(start, length)
			end = _position(end, length)
			count = sizes.floor_quotient(sizes.larger(end - start, 0) + step - 1, step)
		elif isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and isinstance(length, int):
			count = len(range(length)[max(start, -length) : end : step])
		elif (start, step) == (-1, -1) and at_least(-sizes.LONGEST, end):
			count = length
		else:
			count = sizes.any_length()
		data = _part(call, data, axis, start, count)
	return data


def _split(call: Call) -> list[Tensor]:
	data = call[0]
	axis = call.axis()
	count = len(call.node.outputs)
	if not (lengths := call.sizes(1, "split")):
		each = sizes.floor_quotient(data.shape[axis] + count - 1, count)
		lengths = [*[each] * (count - 1), data.shape[axis] - each * (count - 1)]
	return [_part(call, data, axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]


RULES: dict[str, Rule] = {
	"Concat": _concat,
	"Constant": _constant,
	"ConstantOfShape": _constant_of_shape,
	"Expand": lambda call: _expanded(call, call[0], call.sizes(1) or []),
	"Flatten": _flatten,
	"Identity": lambda call: call[0],
	"Range": _range,
	"Reshape": _reshape,
	"Shape": _shape,
	"Size": lambda call: of_values(product(call[0].shape), ir.DataType.INT64),
	"Slice": _slice,
	"Split": _split,
	"Squeeze": _squeeze,
	"Tile": _tile,
	"Transpose": _transpose,
	"Unsqueeze": _unsqueeze,
}
