"""Runs torchvision's own detector on an image, and tabulates the candidates that it chose its result from."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_area, clip_boxes_to_image

from ..compare.candidates import BOX, CLASS, SCORE, SHARE, SPAN, WEIGHT
from ..compare.measure import OUTLIER
from ..modules.detection.boxes import decode
from ..modules.detection.detectors import Detector
from ..modules.detection.heads import SMALLEST_SIDE
from ..modules.detection.roi_align import level_areas
from ..torch_compat.vision import nms_class_by_class
from .stages import TO_AREA

Tensors = dict[str, Tensor]
_SPARE = 0.25
"""Beyond the proposals that can be kept on a level, this share of their limit is stored."""
_MOST = 20_000
"""The most candidates for detections that are stored for an image."""
_NEAR = 1.1
"""A box whose area is within this factor of a border between two levels is pooled from both."""
_CHUNK = 500


# On a GPU batched_nms moves the classes apart, which rounds the boxes. That error is not the export's.
@nms_class_by_class()
def examine(model: Any, image: Tensor) -> tuple[Tensors, Tensors]:
    """Runs a detector on one image, and returns its result as an engine pads it, and its tables of candidates.

    The tables' column for the image is 0.
    """
    call = super(Detector, model).forward if isinstance(model, Detector) else model
    if hasattr(model, "roi_heads"):
        predicted: list[Tensor] = []
        with (
            _watched(model.rpn, "filter_proposals") as first,
            _watched(model.roi_heads, "forward") as second,
            model.roi_heads.box_predictor.register_forward_hook(lambda _, __, output: predicted.extend(output)),
        ):
            (result,) = call([image])
        outputs, tables = _two_stages(model, image, first, second, predicted, _floor(result, model.roi_heads))
        rows = model.roi_heads.detections_per_img
    else:
        with _watched(model, "postprocess_detections") as seen:
            (result,) = call([image])
        outputs = {}
        tables = {"detections": _one_stage(model, image, seen, _floor(result, model))}
        rows = model.detections_per_img
    outputs |= _padded({key: result[key] for key in ("boxes", "scores", "labels")}, rows)
    return outputs | {"limit": torch.zeros((), dtype=torch.int32)}, tables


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
    padded = {prefix + key: _pad(value, rows) for key, value in columns.items()}
    return {f"{prefix}count": torch.tensor([count], dtype=torch.int32), **padded}


def _pad(value: Tensor, rows: int) -> Tensor:
    return torch.cat([value, value.new_zeros(rows - len(value), *value.shape[1:])])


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


def _one_stage(model: Any, image: Tensor, seen: list[Any], floor: float) -> Tensor:
    outputs, anchors, sizes, _ = seen

    def rows(scores: Tensor, first_label: int, deltas: Tensor, anchors: Tensor) -> Tensor:
        """Of a group that has a top-k of its own."""
        threshold = _kth(scores.flatten(), model.topk_candidates, model.score_thresh)
        best, pairs = scores.flatten().topk(min(scores.numel(), 2 * model.topk_candidates + 100))
        pairs = pairs[best > floor]
        best = best[best > floor]
        index = pairs // scores.shape[1]
        labels = pairs % scores.shape[1] + first_label
        boxes = decode(model.box_coder, deltas[index], anchors[index]) if len(index) else anchors[:0]
        return _table(index, labels, best, boxes, torch.full_like(best, threshold), sizes[0], None)

    if isinstance(model, SSD):
        scores = outputs["cls_logits"][0].softmax(1)
        deltas = outputs["bbox_regression"][0]
        tables = [rows(scores[:, label, None], label, deltas, anchors[0]) for label in range(1, scores.shape[1])]
    else:
        tables = []
        for level, (logits, deltas) in enumerate(zip(outputs["cls_logits"], outputs["bbox_regression"])):
            scores = logits[0].sigmoid()
            if "bbox_ctrness" in outputs:
                scores = (scores * outputs["bbox_ctrness"][level][0].sigmoid()).sqrt()
            tables.append(rows(scores, 0, deltas[0], anchors[0][level]))
    return _in_input(torch.cat(tables), image, sizes[0])


def _two_stages(
    model: Any, image: Tensor, first: list[Any], second: list[Any], predicted: list[Tensor], floor: float
) -> tuple[Tensors, Tensors]:
    """`predicted` has the logits and the deltas of the proposals that the model kept."""
    heads = model.roi_heads
    (features, (kept,), sizes, *_, (found,)) = second
    outputs, proposals, floors = _proposals(model.rpn, *first)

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
    for number, (index, areas) in enumerate(_by_level(heads.box_roi_pool, proposals[:, BOX])):
        if number == 0 and (same := (proposals[index, None, BOX] == kept).all(2)).any():  # pooled as the model did
            done, rows = same.max(1)
            tables.append(second_stage(index[done], areas[done], [part[rows[done]] for part in predicted]))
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

        outputs["masks"] = _pad(found["masks"][:, 0], heads.detections_per_img)
        candidates["masks"] = _from_other_level(heads.mask_roi_pool, found["boxes"], outputs["masks"], masks)[None]
    return outputs, candidates


def _proposals(
    rpn: Any, boxes: Tensor, logits: Tensor, sizes: Any, lengths: list[int], kept: Any
) -> tuple[Tensors, Tensor, Tensor]:
    """The model's proposals, the candidates, and for each level the best score left out and the score needed."""
    (regions,), (chances,) = kept
    lowest = float(torch.tensor(rpn.score_thresh).clamp(0, 1).logit())
    reachable = chances.min() if len(chances) == rpn.post_nms_top_n() else 0
    tables = []
    floors = []
    best = []
    for level, (scores, decoded) in enumerate(zip(logits.flatten().split(lengths), boxes[0].split(lengths))):
        threshold = _kth(scores, rpn.pre_nms_top_n(), lowest)
        k = min(rpn.pre_nms_top_n(), len(scores))
        chosen = scores.topk(k)[1]  # as the model breaks ties
        count = int((scores[chosen].sigmoid() >= max(reachable, rpn.score_thresh)).sum())
        rest = scores.index_fill(0, chosen, -math.inf).argsort(descending=True)[: len(scores) - k]
        index, left_out = torch.cat([chosen, rest]).tensor_split([count + math.ceil(_SPARE * k) + 8])
        thresholds = torch.full_like(scores[index], threshold)
        tables.append(
            _table(index, index * 0 + level, scores[index], decoded[index], thresholds, sizes[0], rpn.min_size)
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
