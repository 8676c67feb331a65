"""Python functions of torch and torchvision that a trace cannot follow, replaced for as long as it runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils import rnn

from ...errors import ExportError
from ...provenance import source
from ...provenance.handlers import catching_frame
from ...torch_compat import functions
from ..rewrites.spectral import istft
from . import recurrent
from .mode import Calls


def _batched_nms(original: Any, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
	"""Moves the classes apart, as torchvision does for a few boxes, but with no branch on their number."""
	reach = torch.cat([boxes, boxes.new_full((1, 4), torch.finfo(boxes.dtype).min)]).max() + 1
	return torchvision.ops.nms(boxes + (idxs.to(boxes) * reach)[:, None], scores, iou_threshold)


def _encode(
	original: Any, self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Tensor:
	"""In inference PyTorch skips the padded rows, which come out as zeros, if each row is padded only at its end."""
	skips = torch.backends.mha.get_fastpath_enabled() and getattr(self, "use_nested_tensor", False)
	if not skips or src.ndim != 3 or mask is not None or src_key_padding_mask is None:
		return original(self, src, mask, src_key_padding_mask, is_causal)
	x = src
	padding = src_key_padding_mask != 0
	for layer in self.layers:
		x = layer(x, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
	if getattr(self, "mask_check", True):
		earlier = padding.index_select(1, (torch.arange(src.shape[1], device=src.device) - 1).clamp(min=0))
		padding = padding & ((earlier & ~padding).sum() == 0)
	x = torch.where(padding[..., None], 0, x)
	return x if self.norm is None else self.norm(x)


def _recur(original: Any, self: nn.RNNBase, *args: Any, **kwargs: Any) -> Any:
	if self.training and self.dropout and self.num_layers > 1:
		raise ExportError(
			"the dropout between a recurrent network's layers gives random values in eval mode, and an engine cannot.",
			source.describe(source.model_stack()),
			remedy="Let eval() reach that module, or set its dropout to 0.",
		)
	return recurrent.forward(original, self, *args, **kwargs)


def _assert(original: Any, condition: Any, message: str) -> None:
	"""An engine cannot raise, so a check on values is dropped, unless the model would catch its error."""
	if not isinstance(condition, Tensor) or catching_frame(AssertionError):
		original(condition, message)


_OVERRIDES: dict[Any, Callable[..., Any]] = {
	**dict.fromkeys((nn.GRU.forward, nn.LSTM.forward, nn.RNN.forward), _recur),
	nn.TransformerEncoder.forward: _encode,
	functions.detect_causal_mask: lambda original, mask, is_causal=None, size=None: is_causal is True,
	functions.torch_assert: _assert,
	rnn.pack_padded_sequence: recurrent.pack,
	rnn.pad_packed_sequence: recurrent.unpack,
	torchvision.ops.batched_nms: _batched_nms,
}
"""Each replacement gets the original function first."""


@contextmanager
def overridden() -> Iterator[None]:
	"""Replaces the functions that a trace cannot follow, for the length of the block."""
	with ExitStack() as stack:
		for function, replacement in _OVERRIDES.items():
			stack.enter_context(functions.redirected(function, replacement))
		stack.enter_context(functions.attention_wrapped(_attend))
		stack.enter_context(functions.istft_replaced(_istft))
		stack.enter_context(functions.distributions_unchecked())
		stack.enter_context(Calls())
		yield


def _attend(original: Any, *args: Any, **kwargs: Any) -> Tensor:
	"""torch takes no test of a dynamic size for `is_causal`. As a plain bool it is a branch like any other."""
	if "is_causal" in kwargs:
		kwargs["is_causal"] = bool(kwargs["is_causal"])
	return original(*args, **kwargs)


def _istft(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
	if kwargs.pop("return_complex", False) or any(args[8:]):
		raise TypeError("istft can be exported only to a real signal")
	return istft(input, *args[:8], **kwargs)
