"""Gives the NMS among a detector's proposals the rounds that its weights need."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import torch

from ..artifact.vectors import PYTORCH, Case
from ..compare.candidates import BOX, CLASS, IMAGE, SCORE, SLACK, THRESHOLD
from ..graph.edit import set_attribute
from ..passes.nms.greedy import placeholders
from ..spec.detector import DetectorSpec

_HEADROOM = 2
"""Few images have chains that much longer than the test inputs', and those take the slow path."""
_MOST = 160
"""Every round costs time on every image, so more than this is for the user to ask for."""


def fit_proposal_rounds(graph: ir.Model, cases: Sequence[Case], spec: DetectorSpec) -> tuple[DetectorSpec, list[str]]:
    """Raises the rounds of the graph's NMS placeholder if the cases need more. Returns the new spec, and a note."""
    if spec.proposal_iou_threshold is None:
        return spec, []
    needed = rounds_needed(cases, spec.proposal_iou_threshold)
    if (rounds := min(_HEADROOM * needed, _MOST)) <= spec.max_proposal_rounds:
        return spec, []
    set_attribute(placeholders(graph)[0], "rounds", rounds)  # the detections' own comes after it
    note = f"a test input needs {needed} rounds of NMS among proposals, so the limit is {rounds}"
    return replace(spec, max_proposal_rounds=rounds), [note]


def would_raise_rounds(cases: Sequence[Case], spec: DetectorSpec) -> bool:
    """Returns whether the cases leave less headroom under the limit than `fit_proposal_rounds` aims for."""
    threshold = spec.proposal_iou_threshold
    return threshold is not None and _HEADROOM * rounds_needed(cases, threshold) > spec.max_proposal_rounds


def rounds_needed(cases: Sequence[Case], iou_threshold: float) -> int:
    """Returns the fewest rounds of NMS with which PyTorch's proposals hit no limit."""
    return max((_rounds(boxes, iou_threshold) for case in cases for boxes in _contenders(case)), default=1)


def _contenders(case: Case) -> Iterator[np.ndarray]:
    """For each image and level, the boxes that score high enough to be proposals, best first."""
    table = case.candidates["proposals"]
    outputs = case.outputs[PYTORCH]
    table = table[(table[:, SCORE] >= table[:, THRESHOLD]) & (table[:, SLACK] >= 0)]
    for image, (count, scores) in enumerate(zip(outputs["proposals.count"][:, 0], outputs["proposals.scores"])):
        lowest = scores[-1] if count == len(scores) else -math.inf
        rows = table[(table[:, IMAGE] == image) & (table[:, SCORE] >= lowest)]
        yield from (rows[rows[:, CLASS] == level, BOX] for level in np.unique(rows[:, CLASS]))


def _rounds(boxes: np.ndarray, iou_threshold: float) -> int:
    """Those of `passes.nms.greedy`, up to the first that changes nothing."""
    from torchvision.ops import box_iou

    corners = torch.from_numpy(boxes)
    hits = np.triu((box_iou(corners, corners) > iou_threshold).numpy(), 1)
    kept = np.ones(len(boxes), bool)
    rounds = 1
    while ((after := ~hits[kept].any(0)) != kept).any():
        kept = after
        rounds = rounds + 1
    return rounds
