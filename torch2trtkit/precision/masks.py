"""Brings the mask of `scaled_dot_product_attention` into fp16's range, so that its softmax need not stay in float32.

Only that mask can move. A row that it hides throughout is zeroed afterwards, whereas the value of a model's own mask
decides what such a row gives.
"""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from .keep import LARGEST
from .ranges import Ranges

_SMALL_MASK = -LARGEST / 2
_LARGEST_SCORE = LARGEST / 16
"""A hidden score still gets a weight of exactly 0 where the scores are four times as large as this."""
_CARRIERS = ("Expand", "Reshape", "Unsqueeze", "Where")


def shrink_masks(graph: ir.Graph, ranges: Ranges) -> None:
	"""Replaces the value of each attention mask with one that fits fp16, where the scores are small enough."""
	for value in graph.initializers.values():
		if value.dtype != ir.DataType.FLOAT or ranges.peak(value) != -edit.MASKED:
			continue
		array = edit.constant(value)
		peaks = _shrunk_peaks(value, ranges)
		if array is not None and peaks and np.isin(array, (0, edit.MASKED)).all():
			value.const_value = ir.tensor(np.where(array, _SMALL_MASK, 0).astype(np.float32), name=value.name)
			ranges.update(peaks)


def _shrunk_peaks(mask: ir.Value, ranges: Ranges) -> dict[ir.Value, float] | None:
	"""What the values from `mask` to each softmax would reach. None if it has another use, or a score is too large."""
	peaks = {mask: -_SMALL_MASK}
	pending = [mask]
	while pending:
		value = pending.pop()
		for user, index in value.uses():
			result = user.outputs[0]
			if user.op_type in _CARRIERS and not result.is_graph_output():
				peaks[result] = -_SMALL_MASK
				pending.append(result)
				continue
			if user.op_type != "Add" or [node.op_type for node in user.successors()] != ["Softmax"]:
				return None
			scores = edit.operand(user, 1 - index)
			if (score := max(ranges.peak(scores), ranges.probed(scores) / 4)) > _LARGEST_SCORE:
				return None
			peaks[result] = score - _SMALL_MASK
	return peaks
