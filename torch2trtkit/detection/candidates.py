"""Runs torchvision's own detector on an image, and tabulates the candidates that it chose its result from."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_area, clip_boxes_to_image

from ..artifact.vectors import Arrays
from ..compare.candidates import BOX, CLASS, SCORE, SHARE, SPAN, WEIGHT
from ..compare.measure import OUTLIER
from ..compare.stages import BINS, TO_AREA
from ..modules.detection.boxes import decode
from ..modules.detection.detectors import Detector
from ..modules.detection.heads import SMALLEST_SIDE
from ..modules.detection.padded import pad_rows
from ..modules.detection.roi_align import level_areas
from ..torch_compat.vision import nms_class_by_class

Tensors = dict[str, Tensor]
_SPARE = 0.25
"""Beyond the proposals that can be kept on a level, this share of their limit is stored."""
_MOST = 20_000
"""The most candidates for detections that are stored for an image."""
_NEAR = 1.1
"""A box whose area is within this factor of a border between two levels is pooled from both."""
_CHUNK = 500


def examine(model: Any, image: Tensor) -> tuple[Arrays, Arrays]:
	"""Runs a detector on one image, and returns its result as an engine pads it, and its tables of candidates.

	The tables' column for the image is 0.
	"""
	return examine_call(model, [image], model)[1][0]


# On a GPU batched_nms moves the classes apart, which rounds the boxes. That error is not the export's.
@nms_class_by_class()
def examine_call(model: Any, images: Any, call: Any) -> tuple[list[Tensors], list[tuple[Arrays, Arrays]]]:
	"""Returns the result of `call(images)`, which runs the detector, and for each image what `examine` gives."""
	if isinstance(model, Detector):
		call = partial(inspect.unwrap(model.stock.forward), model)
	heads = getattr(model, "roi_heads", model)
	with ExitStack() as stack:
		if heads is model:
			seen = stack.enter_context(_watched(model, "postprocess_detections"))
		else:
			first = stack.enter_context(_watched(model.rpn, "filter_proposals"))
			second = stack.enter_context(_watched(heads, "forward"))
			predicted: list[Any] = []
			for part in (heads.box_predictor, heads.keypoint_predictor):
				if part is not None:
					stack.enter_context(part.register_forward_hook(lambda _, __, output: predicted.append(output)))
		results = call(images)
	found = []
	for number, (image, result) in enumerate(zip(images, results)):
		floor = _floor(result, heads)
		if heads is model:
			outputs: Tensors = {}
			tables = {"detections": _one_stage(model, image, number, seen, floor)}
		else:
			outputs, tables = _two_stages(model, image, number, first, second, predicted, floor)
		outputs |= _padded({key: value for key, value in result.items() if key != "masks"}, heads.detections_per_img)
		outputs["limit"] = torch.zeros((), dtype=torch.int32)
		found.append((_arrays(outputs), _arrays(tables)))
	return results, found


def _arrays(tensors: Tensors) -> Arrays:
	return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


@contextmanager
def _watched(module: nn.Module, name: str) -> Iterator[list[Any]]:
	"""The positional arguments of a method's call, and then its result."""
	seen: list[Any] = []
	method = getattr(module, name)

	def watcher(*args: Any) -> Any:
		result = method(*args)
		# The transform goes on to replace the boxes and masks in these dicts.
		seen.extend([*args, [copy.copy(item) for item in result[0]] if name == "forward" else result])
		return result

	vars(module)[name] = watcher
	try:
		yield seen
	finally:
		del vars(module)[name]


def _padded(columns: Tensors, rows: int, prefix: str = "") -> Tensors:
	count = len(next(iter(columns.values())))
	padded = {prefix + key: pad_rows(value, rows) for key, value in columns.items()}
	return {f"{prefix}count": torch.tensor([count], dtype=torch.int32), **padded}


def _floor(result: Tensors, settings: Any) -> float:
	"""Half of the lowest score that can be in the result, which is further off than any sane tolerance."""
	is_full = len(result["scores"]) == settings.detections_per_img
	return float(result["scores"].min() if is_full else settings.score_thresh) / 2


def _table(
	index: Tensor, labels: Tensor, scores: Tensor, boxes: Tensor, thresholds: Tensor, size: Any, smallest: float | None
) -> Tensor:
	"""`boxes` are not clipped yet, and `smallest` is the shortest side that one may have once it is."""
	sides = boxes[:, 2:] - boxes[:, :2]
	visible = boxes[:, 2:].minimum(boxes.new_tensor(size[::-1])) - boxes[:, :2].relu()
	span = sides.amax(1)
	share = (visible / sides).nan_to_num(0).clamp(0, 1).amin(1)
	slack = (visible.amin(1) - (-math.inf if smallest is None else smallest)) / span.clamp(min=1)
	columns = [index * 0, index, labels, scores, *clip_boxes_to_image(boxes, size).T, thresholds, span, share, slack]
	columns.append(torch.ones_like(scores))
	return torch.stack([column.float() for column in columns], 1)


def _in_input(table: Tensor, image: Tensor, size: Any) -> Tensor:
	factors = table.new_tensor([image.shape[2], image.shape[1]] * 2) / table.new_tensor([size[1], size[0]] * 2)
	table = table[table[:, SCORE].argsort(descending=True)[:_MOST]]
	table[:, BOX] *= factors
	table[:, SPAN] *= factors.max()
	return table


def _kth(scores: Tensor, k: int, threshold: float) -> float:
	"""The score that one of `scores` needs, to be above the threshold and among the k best."""
	return max(threshold, float(scores.topk(k)[0][-1])) if len(scores) > k else threshold


def _one_stage(model: Any, image: Tensor, number: int, seen: list[Any], floor: float) -> Tensor:
	outputs = seen[0]
	anchors, size = (part[number] for part in seen[1:3])

	def rows(scores: Tensor, first_label: int, deltas: Tensor, anchors: Tensor) -> Tensor:
		"""Of a group that has a top-k of its own."""
		threshold = _kth(scores.flatten(), model.topk_candidates, model.score_thresh)
		best, pairs = scores.flatten().topk(min(scores.numel(), 2 * model.topk_candidates + 100))
		pairs = pairs[best > floor]
		best = best[best > floor]
		index = pairs // scores.shape[1]
		labels = pairs % scores.shape[1] + first_label
		boxes = decode(model.box_coder, deltas[index], anchors[index]) if len(index) else anchors[:0]
		return _table(index, labels, best, boxes, torch.full_like(best, threshold), size, None)

	if isinstance(model, SSD):
		scores = outputs["cls_logits"][number].softmax(1)
		deltas = outputs["bbox_regression"][number]
		tables = [rows(scores[:, label, None], label, deltas, anchors) for label in range(1, scores.shape[1])]
	else:
		tables = []
		for level, (logits, deltas) in enumerate(zip(outputs["cls_logits"], outputs["bbox_regression"])):
			scores = logits[number].sigmoid()
			if "bbox_ctrness" in outputs:
				scores = (scores * outputs["bbox_ctrness"][level][number].sigmoid()).sqrt()
			tables.append(rows(scores, 0, deltas[number], anchors[level]))
	return _in_input(torch.cat(tables), image, size)


def _two_stages(
	model: Any, image: Tensor, number: int, first: list[Any], second: list[Any], predicted: list[Any], floor: float
) -> tuple[Tensors, Tensors]:
	"""`predicted` has the logits and the deltas of the proposals that the model kept, and then any heatmaps."""
	heads = model.roi_heads
	features = {name: maps[number, None] for name, maps in second[0].items()}
	kept, size, found = (second[place][number] for place in (1, 2, -1))
	sizes = [size]
	own = [part.split([*map(len, second[1])])[number] for part in predicted[0]]
	outputs, proposals, floors = _proposals(model.rpn, number, *first)

	def second_stage(index: Tensor, areas: Tensor, known: list[Tensor] | None = None) -> Tensor:
		regions = proposals[index, BOX]
		logits, deltas = known or heads.box_predictor(heads.box_head(heads.box_roi_pool(features, [regions], sizes)))
		scores = logits.softmax(1)
		row, labels = torch.where(scores[:, 1:] > floor)
		boxes = heads.box_coder.decode(deltas, [regions])[row, labels + 1]
		best = scores[row, labels + 1]
		thresholds = torch.full_like(best, heads.score_thresh)
		table = _table(index[row], labels + 1, best, boxes, thresholds, sizes[0], SMALLEST_SIDE)
		# A proposal's error is in proportion to its whole size, and so large for a sliver left at the image's edge.
		table[:, WEIGHT] = (2 * proposals[index[row], SHARE]).clamp(1 / OUTLIER, 1)
		return torch.cat([table, areas[row]], 1)

	tables = [proposals.new_zeros(0, TO_AREA + 1)]
	for turn, (index, areas) in enumerate(_by_level(heads.box_roi_pool, proposals[:, BOX])):
		if turn == 0 and (same := (proposals[index, None, BOX] == kept).all(2)).any():  # pooled as the model did
			done, rows = same.max(1)
			tables.append(second_stage(index[done], areas[done], [part[rows[done]] for part in own]))
			index = index[~done]
			areas = areas[~done]
		tables += [second_stage(*chunk) for chunk in zip(index.split(_CHUNK), areas.split(_CHUNK)) if len(index)]
	candidates = {
		"proposals": proposals,
		"floors": floors[None],
		"detections": _in_input(torch.cat(tables), image, sizes[0]),
	}
	if heads.has_mask():

		def masks(index: Tensor) -> Tensor:
			logits = heads.mask_predictor(
				heads.mask_head(heads.mask_roi_pool(features, [found["boxes"][index]], sizes))
			)
			return logits[torch.arange(len(index)), found["labels"][index]].sigmoid()

		outputs["masks"] = pad_rows(found["masks"][:, 0], heads.detections_per_img)
		candidates["masks"] = _from_other_level(heads.mask_roi_pool, found["boxes"], outputs["masks"], masks)[None]
	if heads.has_keypoint():
		maps = predicted[1].split([len(one["boxes"]) for one in second[-1]])[number]
		factors = maps.new_tensor([size[1] / image.shape[2], size[0] / image.shape[1]])
		for name, table in zip(
			("heatmaps", "grids"), _heatmaps(heads.keypoint_roi_pool, maps, found["boxes"], factors)
		):
			candidates[name] = pad_rows(table, heads.detections_per_img)[None]
	return outputs, candidates


def _heatmaps(pool: Any, maps: Tensor, boxes: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
	"""The highest value in each band of a resized heatmap, across and down, and the size that it was resized to.

	That size is 0 for a box that may be pooled from either of two levels. The `factors` of the image's resize follow.
	"""
	lengths = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).ceil()
	bands = maps.new_zeros(*maps.shape[:2], 2, BINS)
	for row, (width, height) in enumerate(lengths.long().tolist()):
		resized = F.interpolate(maps[row, None], (height, width), mode="bicubic")[0]
		bands[row] = torch.stack([F.adaptive_max_pool1d(resized.amax(axis), BINS) for axis in (1, 2)], 1)
	for border in level_areas(pool, pool.scales):
		lengths[(box_area(boxes) / border).log().abs() < math.log(_NEAR)] = 0
	return bands, torch.cat([lengths, factors.expand_as(lengths)], 1)


def _proposals(
	rpn: Any, number: int, boxes: Tensor, logits: Tensor, sizes: Any, lengths: list[int], kept: Any
) -> tuple[Tensors, Tensor, Tensor]:
	"""The model's proposals, the candidates, and for each level the best score left out and the score needed."""
	regions, chances = (part[number] for part in kept)
	logits = logits.view(len(boxes), -1)[number]
	lowest = float(torch.tensor(rpn.score_thresh).clamp(0, 1).logit())
	reachable = chances.min() if len(chances) == rpn.post_nms_top_n() else 0
	tables = []
	floors = []
	best = []
	for level, (scores, decoded) in enumerate(zip(logits.split(lengths), boxes[number].split(lengths))):
		threshold = _kth(scores, rpn.pre_nms_top_n(), lowest)
		k = min(rpn.pre_nms_top_n(), len(scores))
		chosen = scores.topk(k)[1]  # as the model breaks ties
		count = int((scores[chosen].sigmoid() >= max(reachable, rpn.score_thresh)).sum())
		rest = scores.index_fill(0, chosen, -math.inf).argsort(descending=True)[: len(scores) - k]
		index, left_out = torch.cat([chosen, rest]).tensor_split([count + math.ceil(_SPARE * k) + 8])
		thresholds = torch.full_like(scores[index], threshold)
		tables.append(
			_table(index, index * 0 + level, scores[index], decoded[index], thresholds, sizes[number], rpn.min_size)
		)
		floors.append([float(scores[left_out].max()) if len(left_out) else -math.inf, threshold])
		best.append(tables[-1][:k])

	# The model returns no levels and no logits, so each of its proposals is looked up.
	options = torch.cat(best)
	same = (regions[:, None] == options[:, BOX]).all(2)
	rows = options[torch.where(same, (chances[:, None] - options[:, SCORE].sigmoid()).abs(), 2).argmin(1)]
	order = rows[:, SCORE].argsort(descending=True, stable=True)
	columns = {"boxes": regions[order], "scores": rows[order, SCORE], "labels": rows[order, CLASS].int()}
	return _padded(columns, rpn.post_nms_top_n(), "proposals."), torch.cat(tables), torch.tensor(floors)


def _by_level(pool: Any, boxes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
	"""Rows of `boxes`, and the range of areas [N, 2] for which `pool` is set to choose their level at that moment."""
	area = box_area(boxes)
	border = torch.full_like(area, math.inf)
	for one in level_areas(pool, pool.scales):
		border[(area > one / _NEAR) & (area < one * _NEAR)] = one
	near = torch.where(border.isfinite())[0]
	far = torch.where(border.isinf())[0]
	stock = pool.map_levels
	try:
		for rows, factor, ends in (
			(far, 1, (-1, None)),
			(near, _NEAR, (-1, None)),
			(near, 1 / _NEAR, (None, math.inf)),
		):
			pool.map_levels = copy.copy(stock)
			pool.map_levels.s0 *= factor
			yield (
				rows,
				torch.stack([border[rows] if end is None else torch.full_like(area[rows], end) for end in ends], 1),
			)
	finally:
		pool.map_levels = stock


def _from_other_level(pool: Any, boxes: Tensor, masks: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
	"""`masks`, except that a box near a border is pooled from the level beyond it."""
	others = masks.clone()
	area = box_area(boxes)
	for rows, areas in _by_level(pool, boxes):
		if len(rows := rows[(area[rows] < areas[:, 0]) | (area[rows] >= areas[:, 1])]):
			others[rows] = compute(rows)
	return others
