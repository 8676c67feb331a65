"""ONNX forms of the operators that torch does not know."""

from collections.abc import Callable
from typing import Any

import onnxscript
import torch
from onnx.defs import OpSchema

from ..modules import nms  # noqa: F401  (registers the operator)
from ..nms import DOMAIN

_KINDS = OpSchema.AttrType
_SETTINGS = {
    "iou_threshold": _KINDS.STRING,  # as text, since a float attribute has only 32 bits
    "score_threshold": _KINDS.FLOAT,
    "max_detections": _KINDS.INT,
    "class_agnostic": _KINDS.INT,
    "form": _KINDS.STRING,
    "max_candidates": _KINDS.INT,
    "max_rounds": _KINDS.INT,
}
_SCHEMA = OpSchema(
    "NMS",
    DOMAIN,
    1,
    inputs=[OpSchema.FormalParameter(name, name) for name in ("boxes", "scores")],
    outputs=[OpSchema.FormalParameter(f"output{number}", "any") for number in range(5)],
    type_constraints=[(name, ["tensor(float)"], "") for name in ("boxes", "scores", "any")],
    attributes=[OpSchema.Attribute(name, kind) for name, kind in _SETTINGS.items()],
)


def _nms(
    boxes: onnxscript.FLOAT,
    scores: onnxscript.FLOAT,
    iou_threshold: float,
    score_threshold: float,
    max_detections: int,
    class_agnostic: int,
    form: str,
    max_candidates: int,
    max_rounds: int,
) -> Any:
    """A placeholder, which `passes.nms` writes out for the target."""
    values = (repr(iou_threshold), score_threshold, max_detections, class_agnostic, form, max_candidates, max_rounds)
    operator = onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, 1), "NMS", _SCHEMA)
    return operator(boxes, scores, **dict(zip(_SETTINGS, values)))


TRANSLATIONS: dict[Callable[..., Any], Any] = {torch.ops.torch2trtkit.nms.default: _nms}
