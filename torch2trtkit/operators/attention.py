"""The ONNX form of `scaled_dot_product_attention`.

torch's own gives a row that is masked throughout the mean of the values, or NaN, where PyTorch gives zeros. It also
puts a test for NaN between the softmax and the second product, which would hide an overflow.
"""

from typing import Any, Optional

import onnx_ir as ir
import onnxscript
from onnxscript.onnx_types import TensorType

from ..graph.edit import BOOL, MASKED

op: Any = onnxscript.opset18
_Float: Any = onnxscript.FLOAT
"""Untyped, as the annotations that torch reads do not describe the values that it passes."""


def attention(
	query: _Float,
	key: _Float,
	value: _Float,
	attn_mask: Optional[TensorType] = None,  # noqa: UP045  (torch reads this form only)
	dropout_p: float = 0.0,
	is_causal: bool = False,
	scale: Optional[float] = None,  # noqa: UP045
	enable_gqa: bool = False,
) -> Any:
	"""Writes attention as two matrix products around a softmax. A row that is masked throughout gives zeros."""
	mask: Any = attn_mask

	def number(scalar: float) -> Any:
		return op.Constant(value=ir.tensor(scalar, dtype=query.dtype))

	rank = len(key.shape)
	if scale is None:
		width = op.Cast(op.Shape(query, start=-1), to=query.dtype)
		scale = query.shape[-1] ** -0.5 if isinstance(query.shape[-1], int) else op.Reciprocal(op.Sqrt(width))
	bias = None
	seen = None
	hidden = max(MASKED, query.dtype.min)
	if is_causal:
		rows, columns = (op.Range(0, op.Gather(op.Shape(x), len(x.shape) - 2), 1) for x in (query, key))
		bias = op.Where(op.Greater(columns, op.Unsqueeze(rows, [1])), number(hidden), number(0))
	elif mask is not None and mask.dtype == BOOL:
		bias = op.Where(mask, number(0), number(hidden))
		seen = op.ReduceMax(op.Where(mask, number(1), number(0)), [len(mask.shape) - 1])
	elif mask is not None:
		# With a test of the row's maximum against -inf, TensorRT 8.5 gives NaN on such rows.
		last = len(mask.shape) - 1
		mask = op.Cast(mask, to=query.dtype)
		seen = op.ReduceMax(op.Where(op.Less(mask, number(query.dtype.min)), number(0), number(1)), [last])
		bias = op.Where(op.Greater(seen, number(0)), mask, number(0))
	if enable_gqa:
		key, value = (x if x.shape[-3] == query.shape[-3] else _shared(x, query) for x in (key, value))

	query = op.Mul(query, number(scale) if isinstance(scale, int | float) else op.Cast(scale, to=query.dtype))
	scores = op.MatMul(query, op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2]))
	mixed = op.MatMul(op.Softmax(scores if bias is None else op.Add(scores, bias), axis=-1), value)
	return mixed if seen is None else op.Mul(mixed, seen)


def _shared(heads: Any, query: Any) -> Any:
	"""Each head, once for every query head of its group."""
	wanted, had = (op.Gather(op.Shape(x), len(x.shape) - 3) for x in (query, heads))
	return op.Gather(heads, op.Div(op.Range(0, wanted, 1), op.Div(wanted, had)), axis=len(heads.shape) - 3)
