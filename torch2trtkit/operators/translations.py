"""ONNX forms of the operators that torch does not know, or gets wrong."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import onnxscript
import torch
from onnx.defs import OpSchema
from onnxscript import BOOL, FLOAT, INT32, INT64

from ..modules import nms  # noqa: F401
from ..modules.detection import operators  # noqa: F401
from ..passes import plugins
from ..spec.nms import DOMAIN
from . import extend, rewrites  # noqa: F401  (these register the operators)
from .attention import attention
from .calls import recurrent

op: Any = onnxscript.opset18
_LOWEST_SCORE = -3.4e38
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


def _placeholder(
	name: str, inputs: dict[str, str], outputs: int, attributes: dict[str, Any], domain: str = DOMAIN
) -> Any:
	schema = OpSchema(
		name,
		domain,
		1,
		inputs=[OpSchema.FormalParameter(key, key) for key in inputs],
		outputs=[OpSchema.FormalParameter(f"output{number}", "any") for number in range(outputs)],
		type_constraints=[(key, [f"tensor({dtype})"], "") for key, dtype in {**inputs, "any": "float"}.items()],
		attributes=[OpSchema.Attribute(key, kind) for key, kind in attributes.items()],
	)
	return onnxscript.values.Op(onnxscript.values.Opset(domain, 1), name, schema)


_NMS = _placeholder("NMS", {"boxes": "float", "scores": "float"}, 5, _SETTINGS)
_SUPPRESS = _placeholder(
	"Suppress",
	{"boxes": "float", "classes": "float", "valid": "bool"},
	2,
	{"iou_threshold": _KINDS.STRING, "by_class": _KINDS.INT, "rounds": _KINDS.INT},
)
_CANDIDATES = _placeholder(
	"Candidates",
	dict.fromkeys(("boxes", "scores", "classes"), "float"),
	3,
	{"iou_threshold": _KINDS.STRING, "by_class": _KINDS.INT, "count": _KINDS.INT},
)
_GREEDY = _placeholder("Greedy", {"hits": "bool", "valid": "bool"}, 1, {})
_FAKE_QUANTIZE = _placeholder(
	"FakeQuantize",
	{"x": "float", "scale": "float", "zero_point": "float"},
	1,
	dict.fromkeys(("axis", "low", "high"), _KINDS.INT),
)


def _nms(
	boxes: FLOAT,
	scores: FLOAT,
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
	return _NMS(boxes, scores, **dict(zip(_SETTINGS, values)))


def _suppress(boxes: FLOAT, classes: FLOAT, valid: BOOL, iou_threshold: float, by_class: int, rounds: int) -> Any:
	"""Another placeholder."""
	return _SUPPRESS(boxes, classes, valid, iou_threshold=repr(iou_threshold), by_class=by_class, rounds=rounds)


def _candidates(boxes: FLOAT, scores: FLOAT, classes: FLOAT, iou: float, by_class: int, count: int) -> Any:
	return _CANDIDATES(boxes, scores, classes, iou_threshold=repr(iou), by_class=by_class, count=count)


def _torchvision_nms(boxes: FLOAT, scores: FLOAT, iou_threshold: float) -> Any:
	"""A box whose corners are swapped overlaps nothing in torchvision, but ONNX would swap them back.

	ONNX also drops a box whose score is -inf, as that is above no threshold.
	"""
	starts, ends = (op.Slice(boxes, [first], [first + 2], [1]) for first in (0, 2))
	boxes = op.Unsqueeze(op.Concat(starts, op.Max(starts, ends), axis=1), [0])
	scores = op.Max(scores, op.CastLike(op.Constant(value_float=_LOWEST_SCORE), scores))
	chosen = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, [0, 1]), [2**31 - 1], [float(iou_threshold)])
	return op.Gather(chosen, op.Constant(value_int=2), axis=1)


def _greedy(hits: BOOL, valid: BOOL) -> Any:
	return _GREEDY(hits, valid)


def _plugin(inputs: Sequence[FLOAT], results: Sequence[FLOAT], call: str) -> Any:
	names = {f"input{number}": "float" for number in range(len(inputs) + len(results))}
	node = _placeholder("Plugin", names, len(results), {"call": _KINDS.STRING}, plugins.DOMAIN)
	outputs = node(*inputs, *results, call=call)
	return outputs if len(results) > 1 else [outputs]


def _per_channel(x: FLOAT, scale: FLOAT, zero_point: INT32, axis: int, low: int, high: int) -> Any:
	"""The placeholder for `passes.quantized`. torch's own translation knows only three ranges of codes."""
	return _FAKE_QUANTIZE(x, scale, zero_point, axis=axis, low=low, high=high)


def _per_tensor(x: FLOAT, scale: FLOAT, zero_point: INT32, low: int, high: int) -> Any:
	return _per_channel(x, scale, zero_point, 0, low, high)


def _per_tensor_numbers(x: FLOAT, scale: float, zero_point: int, low: int, high: int) -> Any:
	return _per_tensor(x, op.Constant(value_float=scale), op.Constant(value_int=zero_point), low, high)


def _quotient(dividend: INT64, divisor: INT64) -> Any:
	return op.Div(dividend, divisor)


def _count(x: FLOAT) -> Any:
	sizes = [op.Squeeze(op.Shape(x, start=axis, end=axis + 1)) for axis in range(len(x.shape or ()))]
	return reduce(op.Mul, sizes, op.Constant(value_int=1))


def _joined(parts: Sequence[FLOAT], length: int) -> Any:
	rest = whole = op.Constant(value_ints=[length])
	for part in parts:
		rest = op.Sub(rest, op.Shape(part, start=1, end=2))

	def shape(rows: Any) -> Any:
		inner: list[Any] = [op.Shape(parts[0], start=2)] if len(parts[0].shape or ()) > 2 else []
		return op.Concat(op.Shape(parts[0], end=1), rows, *inner, axis=0)

	zeros = op.Expand(op.Constant(value_float=0.0), shape(op.Max(rest, op.Constant(value_ints=[1]))))
	return op.Reshape(op.Concat(*parts, zeros, axis=1), shape(whole))


def _root(x: FLOAT) -> Any:
	return op.Sqrt(op.Cast(x, to=FLOAT.dtype))


def _rounded(x: FLOAT, digits: None = None) -> Any:
	return op.Cast(op.Round(x), to=INT64.dtype)


TRANSLATIONS: dict[Callable[..., Any], Any] = {
	torch.sym_sqrt: _root,
	round: _rounded,
	torch.ops.aten.fake_quantize_per_channel_affine.default: _per_channel,
	torch.ops.aten.fake_quantize_per_tensor_affine.default: _per_tensor_numbers,
	torch.ops.aten.fake_quantize_per_tensor_affine.tensor_qparams: _per_tensor,
	torch.ops.aten.scaled_dot_product_attention.default: attention,
	torch.ops.aten.sym_numel.default: _count,
	torch.ops.torch2trtkit.candidates.default: _candidates,
	torch.ops.torch2trtkit.greedy.default: _greedy,
	torch.ops.torch2trtkit.plugin.default: _plugin,
	torch.ops.torch2trtkit.recurrent.default: recurrent.layer,
	torch.ops.torch2trtkit.joined.default: _joined,
	torch.ops.torch2trtkit.nms.default: _nms,
	torch.ops.torch2trtkit.quotient.default: _quotient,
	torch.ops.torch2trtkit.suppress.default: _suppress,
	torch.ops.torchvision.nms.default: _torchvision_nms,
}
