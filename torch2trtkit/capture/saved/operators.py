"""Calls the operators of a saved graph. Some become the calls that a Python model makes, which a trace can follow."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...operators.calls import recurrent
from ...torch_compat.operators import arguments_by_name, schema_of
from ...torch_compat.script_graphs import DTYPES
from ...torch_compat.tracing import is_fake


def call_operator(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
	"""Calls an operator, or the function that stands for it."""
	if (schema := schema_of(operator)) is not None:
		name = schema.name.removeprefix("aten::")
		if (function := _FUNCTIONS.get(f"{name}.{schema.overload_name}") or _FUNCTIONS.get(name)) is not None:
			result = function(*arguments_by_name(operator, args, kwargs).values())
			if result is not None:
				return result
	return operator(*args, **kwargs)


def _dtype(value: Any) -> torch.dtype | None:
	return DTYPES[value] if isinstance(value, int) else value


def _tensor(data: Any, dtype: Any, device: Any, requires_grad: bool = False) -> Tensor:
	return torch.as_tensor(data, dtype=_dtype(dtype), device=device)


def _linspace(start: Any, end: Any, steps: Any, dtype: Any, layout: Any, device: Any, pin_memory: Any) -> Tensor:
	return torch.linspace(start, end, steps, dtype=_dtype(dtype), device=device)


def _to(x: Tensor, device: Any, dtype: Any, non_blocking: bool, copy: bool) -> Tensor:
	return x.to(device=device, dtype=_dtype(dtype), copy=copy)


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Tensor:
	return F.batch_norm(x, mean, variance, weight, bias, *settings[:3])


def _convolution(x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Tensor:
	stride, padding, dilation, transposed, output_padding, groups = settings[:6]
	if transposed:
		transpose = getattr(F, f"conv_transpose{weight.ndim - 2}d")
		return transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
	return getattr(F, f"conv{weight.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


def _recur(mode: str, x: Tensor, state: Any, weights: list[Tensor], *settings: Any) -> tuple[Tensor, ...] | None:
	bias, layers, dropout, training, bidirectional, batch_first = settings
	if not is_fake(x) or (training and dropout):
		return None
	sides = ("", "_reverse")[: 1 + bidirectional]
	projects = len(weights) // (layers * len(sides)) % 2 == 1
	kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * bias, *["weight_hr"] * projects]
	names = [f"{kind}_l{number}{side}" for number in range(layers) for side in sides for kind in kinds]
	module: Any = SimpleNamespace(
		mode=mode,
		bias=bias,
		num_layers=layers,
		bidirectional=bidirectional,
		batch_first=batch_first,
		proj_size=projects,
		hidden_size=weights[0].shape[0] // {"LSTM": 4, "GRU": 3}.get(mode, 1),
		**dict(zip(names, weights, strict=True)),
	)
	y, last = recurrent.forward(None, module, x, state)
	return (y, *last) if mode == "LSTM" else (y, last)


def _attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any) -> tuple[Tensor, Any]:
	"""PyTorch's fused attention. It hides each place where the mask is not 0, and a mask of type 1 is of the keys."""
	weight, bias, out_weight, out_bias, mask, wants_weights, averages, mask_type = rest
	parts = zip((q, k, v), weight.chunk(3), bias.chunk(3))
	q, k, v = (F.linear(*part).unflatten(2, (heads, width // heads)).transpose(1, 2) for part in parts)
	scores = (q * (width // heads) ** -0.5) @ k.mT
	if mask is not None:
		scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask) != 0, -torch.inf)
	weights = scores.softmax(3)
	result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
	return result, (weights.mean(1) if averages else weights) if wants_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
	"""PyTorch's fused TransformerEncoderLayer."""
	has_gelu, norm_first, eps = rest[4:7]
	mask, mask_type = rest[15:]

	def attend(x: Tensor) -> Tensor:
		return _attention(x, x, x, width, heads, *rest[:4], mask, False, False, mask_type)[0]

	def feed_forward(x: Tensor) -> Tensor:
		return F.linear((F.gelu if has_gelu else F.relu)(F.linear(x, *rest[11:13])), *rest[13:15])

	for block, (scale, shift) in ((attend, rest[7:9]), (feed_forward, rest[9:11])):
		norm = partial(F.layer_norm, normalized_shape=(width,), weight=scale, bias=shift, eps=eps)
		x = x + block(norm(x)) if norm_first else norm(x + block(x))
	return x


_FUNCTIONS: dict[str, Callable[..., Any]] = {
	"_convolution": _convolution,
	"_native_multi_head_attention": _attention,
	"_transformer_encoder_layer_fwd": _encoder_layer,
	"adaptive_avg_pool1d": F.adaptive_avg_pool1d,
	"affine_grid_generator": F.affine_grid,
	"allclose": torch.allclose,
	"as_tensor": _tensor,
	"batch_norm": _batch_norm,
	"equal": torch.equal,
	"linspace": _linspace,
	"narrow": torch.narrow,
	"one_hot": F.one_hot,
	"split.sizes": torch.split,
	"tensor": _tensor,
	"to.prim_Device": _to,
	"to.prim_dtype": lambda x, *settings: _to(x, None, *settings),
	**{f"{mode.lower()}.input": partial(_recur, mode) for mode in ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")},
	**{name: getattr(F, name) for rank in (1, 2, 3) for name in (f"avg_pool{rank}d", f"max_pool{rank}d")},
}
"""By name, or by name and overload. Each gets all arguments by position, and may return None to leave the call."""
