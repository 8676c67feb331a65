"""Marks the tensors that each NMS chooses from, so that they can be found in the finished graph and in its file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import onnx_ir as ir

from ...graph import edit

_MARK = "pkg.torch2trtkit.candidates"
"""Node metadata: the call's number, the tensor's role, and the `Rule`, as JSON."""
_OPAQUE = "RandomUniformLike"
"""What a mark is until `settle`: an operator that keeps the shape, and that no pass removes, merges or folds."""
_ROLES = ("boxes", "scores", "classes")


@dataclass(frozen=True)
class Rule:
    """Says how one NMS chooses among its scores, which have three axes."""

    iou_threshold: float
    score_threshold: float
    count: int
    class_axis: int | None
    """The axis of the scores along which the class changes. With None, the classes are a tensor, or do not matter."""
    shares_boxes: bool = False
    """Whether the boxes lack the last axis of the scores."""


def mark(node: ir.Node, number: int, values: Sequence[ir.Value], rule: Rule) -> list[ir.Value]:
    """Returns the boxes, the scores and any classes in `values`, each by way of a mark before `node`."""
    marked = []
    for role, value in zip(_ROLES, values):
        op = edit.Builder(node)
        op.metadata.update({edit.KEEP_FP32: "boxes and scores of NMS", _MARK: json.dumps([number, role, asdict(rule)])})
        marked.append(op(_OPAQUE, value))
        marked[-1].type = value.type
        marked[-1].shape = value.shape
    return marked


def settle(model: ir.Model) -> None:
    """Turns the marks into Identity nodes, once the passes that would remove those have run."""
    for node in model.graph:
        if node.op_type == _OPAQUE and _MARK in node.metadata_props:
            node.op_type = "Identity"


def marked_calls(model: ir.Model) -> list[tuple[dict[str, ir.Node], Rule]]:
    """Returns the marks of each NMS by role, with its rule."""
    calls: dict[int, tuple[dict[str, ir.Node], Rule]] = {}
    for node in model.graph:
        if node.op_type == "Identity" and _MARK in node.metadata_props:
            number, role, rule = json.loads(node.metadata_props[_MARK])
            calls.setdefault(number, ({}, Rule(**rule)))[0][role] = node
    return list(calls.values())
