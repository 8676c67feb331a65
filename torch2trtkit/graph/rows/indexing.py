"""The rules for gathers and scatters. An index into the batch axis must point into its own row."""

import math
from dataclasses import replace

from . import sizes
from .tensor import BY_PLACE, MIXES, Call, NotShown, Rule, Tensor, moved

_OTHER_ROWS = "has indices that may point into other rows of the batch"


def _require_plain(*tensors: Tensor) -> None:
	for tensor in tensors:
		if tensor.problem or tensor.step != 0:
			raise tensor.problem or NotShown(BY_PLACE)


def _require_own_row(call: Call, table: Tensor, index: Tensor, *, writes: bool = False) -> None:
	"""The index of row b must be the start of b's part of the table, plus an offset that stays within that part.

	A negative offset is valid for a row on its own, and reaches the row before in a batch. One that is too large fails
	for a row on its own, so for a read it is enough that the model limits it: a client's own number is not trusted.
	"""
	low, high = index.bounds
	if index.problem:
		raise index.problem
	if index.axis is None or table.outer not in (1, None) or index.step != call.inner(table):
		raise NotShown("picks rows of the batch by their place in it")
	if low < 0 or high >= (sizes.bounds(index.step)[0] if writes else math.inf):
		raise NotShown(_OTHER_ROWS)


def _gather(call: Call) -> Tensor:
	data = call[0]
	indices = call[1]
	axis = call.axis()
	shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
	if data.axis == axis:
		_require_plain(data)
		_require_own_row(call, data, indices)
	else:
		_require_plain(indices)
		if data.axis is not None and indices.axis is not None:
			raise NotShown(MIXES)
	if indices.axis is not None:
		return moved(data, shape, axis + indices.axis, outer=indices.outer)
	return moved(data, shape, data.axis if data.axis is None or data.axis < axis else data.axis + indices.rank - 1)


def _require_same_rows(call: Call, data: Tensor, indices: Tensor) -> None:
	"""For the operators whose indices may be smaller than the data, so that equal lengths do not go without saying."""
	if data.axis != indices.axis or data.axis == call.axis():
		raise NotShown(MIXES)
	if data.axis is not None and data.shape[data.axis] != indices.shape[data.axis]:
		raise NotShown("takes only some rows of the batch")


def _gather_elements(call: Call) -> Tensor:
	data = call[0]
	indices = call[1]
	if data.axis is None and indices.axis in (None, call.axis()):
		return moved(data, indices.shape, indices.axis, outer=indices.outer)
	_require_same_rows(call, data, indices)
	return moved(data, indices.shape, data.axis, outer=call.aligned(call.given))


def _scatter_elements(call: Call) -> Tensor:
	data = call[0]
	if all(tensor.axis is None for tensor in call.given):
		return Tensor(data.shape, data.dtype)
	for other in call.given[1:]:
		_require_same_rows(call, data, other)
	return Tensor(data.shape, data.dtype, data.axis, call.aligned(call.given))


def _columns(indices: Tensor) -> list[Tensor]:
	"""The index into each axis."""
	depth = indices.shape[-1]
	if not isinstance(depth, int):
		raise NotShown("indexes an unknown number of axes")
	return list(indices.columns) or [indices] * depth


def _gather_nd(call: Call) -> Tensor:
	data = call[0]
	indices = call[1]
	shared = call.attribute("batch_dims", 0)
	columns = _columns(indices)
	end = shared + len(columns)
	shape = (*indices.shape[:-1], *data.shape[end:])
	_require_plain(data, *(column for axis, column in enumerate(columns, shared) if axis != data.axis))
	if data.axis is None:
		if indices.axis is not None and indices.axis < shared:
			raise NotShown(BY_PLACE)
	elif data.axis < shared and data.axis == indices.axis:
		return moved(data, shape, data.axis, outer=call.aligned(call.given))
	elif data.axis >= end and indices.axis is None:
		return moved(data, shape, data.axis - end + indices.rank - 1)
	elif shared <= data.axis < end and (indices.axis is None or indices.axis >= shared):
		_require_own_row(call, data, columns[data.axis - shared])
	else:
		raise NotShown(MIXES)
	return moved(data, shape, indices.axis, outer=indices.outer)


def _scatter_nd(call: Call) -> Tensor:
	data = call[0]
	indices = call[1]
	updates = call[2]
	columns = _columns(indices)
	_require_plain(data, updates, *(column for axis, column in enumerate(columns) if axis != data.axis))
	result = Tensor(data.shape, data.dtype, data.axis)
	if all(tensor.axis is None for tensor in call.given):
		return result
	if data.axis is not None and data.axis < len(columns) and updates.axis == indices.axis:
		_require_own_row(call, data, columns[data.axis], writes=True)
		call.aligned([indices, updates])
		return result
	if data.axis is None or indices.axis is not None or updates.axis != data.axis - len(columns) + indices.rank - 1:
		raise NotShown(MIXES)
	if data.axis < len(columns):
		raise NotShown(BY_PLACE)
	return replace(result, outer=call.aligned([data, updates]))


RULES: dict[str, Rule] = {
	"Gather": _gather,
	"GatherElements": _gather_elements,
	"GatherND": _gather_nd,
	"ScatterElements": _scatter_elements,
	"ScatterND": _scatter_nd,
}
