"""torchvision's `nms`, where the target has none or would look at only some of the boxes."""

import torch
import torchvision  # noqa: F401  (registers its operators)
from torch import Tensor

from .basics import padded, places
from .ordering import argsort
from .rules import Context, Refusal, rewrite

torch.library.define("torch2trtkit::greedy", "(Tensor hits, Tensor valid) -> Tensor")
torch.library.register_fake("torch2trtkit::greedy", lambda hits, valid: valid.new_empty(valid.shape))


@rewrite(torch.ops.torchvision.nms.default)
def nms(context: Context, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor | None:
	"""Writes `nms` as a sort, a matrix of overlaps and a greedy loop, unless the target's own takes all the boxes."""
	count = boxes.shape[0]
	limit = context.target.max_nms_candidates
	if not context.lacks("NonMaxSuppression") and context.is_bounded(count) and not context.exceeds(count, limit):
		return None
	try:
		most = context.most(count)  # a loop's tensors have one shape
		context.require_room(most * most, f"the overlaps of {most} boxes")
	except Refusal as refusal:
		raise Refusal(
			f"{refusal}; keep the best boxes first, as in scores.argsort(descending=True)[:{limit}], "
			"or use torch2trtkit.modules.NMS"
		) from None
	order = argsort(context, padded(scores, most, -torch.inf), descending=True)
	x1, y1, x2, y2 = padded(boxes.T, most, 0).index_select(1, order).unbind(0)
	width, height = (
		(end.minimum(end[:, None]) - start.maximum(start[:, None])).relu() for start, end in ((x1, x2), (y1, y2))
	)
	shared = width * height
	area = (x2 - x1) * (y2 - y1)
	place = places(most, boxes)
	hits = (shared / (area[:, None] + area - shared) > threshold) & (place[:, None] < place)
	kept = torch.ops.torch2trtkit.greedy(hits, order < count)
	return order.index_select(0, kept.nonzero()[:, 0])
