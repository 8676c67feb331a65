"""LSTM, GRU and RNN as ONNX's own layers. torch.export would unroll them, and cannot follow a packed sequence."""

from dataclasses import dataclass
from typing import Any

import onnxscript
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ...torch_compat.symbols import assume

_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}
"""ONNX's order, by torch's numbers."""

torch.library.define(
	"torch2trtkit::recurrent",
	"(Tensor x, Tensor w, Tensor r, Tensor? b, Tensor? lengths, Tensor? h, Tensor? c, str mode) "
	"-> (Tensor, Tensor, Tensor)",
)


@torch.library.register_fake("torch2trtkit::recurrent")
def _shapes(x: Tensor, w: Tensor, r: Tensor, *rest: Any) -> tuple[Tensor, ...]:
	state = (r.shape[0], x.shape[1], r.shape[2])
	return x.new_empty(x.shape[0], *state), x.new_empty(state), x.new_empty(state)


def layer(x: Any, w: Any, r: Any, b: Any, lengths: Any, h: Any, c: Any, mode: str) -> Any:
	"""Writes `torch2trtkit::recurrent` as ONNX's LSTM, GRU or RNN."""
	op: Any = onnxscript.opset18
	directions, _, width = r.shape
	common = {"hidden_size": width, "direction": "bidirectional" if directions == 2 else "forward"}
	if mode == "LSTM":
		return op.LSTM(x, w, r, b, lengths, h, c, **common)
	if mode == "GRU":
		y, last = op.GRU(x, w, r, b, lengths, h, linear_before_reset=1, **common)
	else:
		y, last = op.RNN(x, w, r, b, lengths, h, activations=[mode[4:].title()] * directions, **common)
	return y, last, op.Identity(last)


@dataclass(frozen=True)
class Packed:
	"""Stands in for a `PackedSequence`, and stays padded. It has no `data`, whose rows would be the wrong ones."""

	padded: Tensor
	lengths: Tensor

	def __getattr__(self, name: str) -> Any:
		if name in PackedSequence._fields:
			raise TypeError(f"a packed sequence can be exported only into a recurrent layer, so it has no `{name}`")
		raise AttributeError(name)

	@property  # type: ignore[misc]
	def __class__(self) -> type:  # a model that tests for a packed sequence must take the same branch
		return PackedSequence


def pack(original: Any, input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> Packed:
	"""Takes the place of `pack_padded_sequence`, and keeps the sequence padded, as [T, N, ...]."""
	lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
	return Packed(input.transpose(0, 1) if batch_first else input, lengths.to(input.device, torch.int64))


def unpack(
	original: Any, sequence: Packed, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None
) -> tuple[Tensor, Tensor]:
	"""Takes the place of `pad_packed_sequence`, and fills the steps past each length with `padding_value`."""
	x = sequence.padded
	lengths = sequence.lengths
	if total_length is None:
		total_length = lengths.max().item()
		assume(total_length >= 1)
	step = torch.arange(total_length, device=x.device)
	filled = (step[:, None] < lengths).reshape(total_length, x.shape[1], *[1] * (x.ndim - 2))
	x = torch.where(filled, x.index_select(0, step.minimum(step.new_full((), x.shape[0] - 1))), padding_value)
	return x.transpose(0, 1) if batch_first else x, lengths.cpu()


def _projected(
	projection: Tensor, x: Tensor, w: Tensor, r: Tensor, b: Any, lengths: Any, h: Any = None, c: Any = None
) -> tuple[Tensor, ...]:
	"""An LSTM with `proj_size`, which ONNX lacks. Its state stays whole, and the recurrent weights project it.

	A first state comes projected, so it enters as more features, of the step at which its direction starts.
	"""
	if h is not None:
		step = torch.arange(x.shape[0], device=x.device)[:, None]
		firsts = [step == 0, step == (x.shape[0] if lengths is None else lengths) - 1]
		x = torch.cat([x, *(state * first[..., None] for state, first in zip(h.unbind(0), firsts))], 2)
		own = torch.eye(r.shape[0], dtype=r.dtype, device=r.device)
		w = torch.cat([w, *(r * side[:, None, None] for side in own.unbind(0))], 2)
	y, h, c = torch.ops.torch2trtkit.recurrent(x, w, r @ projection, b, lengths, None, c, "LSTM")
	return y @ projection.mT, h @ projection.mT, c


def forward(original: Any, self: nn.RNNBase, input: Any, hx: Any = None) -> Any:
	"""Takes the place of the forward of LSTM, GRU and RNN, with one operator for each layer."""
	packed = type(input) is Packed
	alone = not packed and input.ndim == 2
	x = input.padded if packed else input[:, None] if alone else input.transpose(0, 1) if self.batch_first else input
	lengths = input.lengths.int() if packed else None
	given = () if hx is None else hx if self.mode == "LSTM" else (hx,)
	sides = ("", "_reverse")[: 1 + self.bidirectional]
	ends = []

	def stacked(name: str) -> Tensor:
		parts = [getattr(self, name + side) for side in sides]
		width = self.hidden_size
		return torch.stack([torch.cat([part.narrow(0, n * width, width) for n in _GATES[self.mode]]) for part in parts])

	for number in range(self.num_layers):
		bias = torch.cat([stacked(f"bias_{kind}_l{number}") for kind in ("ih", "hh")], 1) if self.bias else None
		starts = [(state[:, None] if alone else state).narrow(0, number * len(sides), len(sides)) for state in given]
		weights = stacked(f"weight_ih_l{number}"), stacked(f"weight_hh_l{number}"), bias
		states = [*starts, None, None][:2]
		if self.proj_size:
			projection = torch.stack([getattr(self, f"weight_hr_l{number}{side}") for side in sides])
			y, *last = _projected(projection, x, *weights, lengths, *states)
		else:
			y, *last = torch.ops.torch2trtkit.recurrent(x, *weights, lengths, *states, self.mode)
		x = y.transpose(1, 2).reshape(x.shape[0], x.shape[1], len(sides) * y.shape[3])
		ends.append(last)
	h, c = (torch.cat(states)[:, 0] if alone else torch.cat(states) for states in zip(*ends))
	out = Packed(x, input.lengths) if packed else x[:, 0] if alone else x.transpose(0, 1) if self.batch_first else x
	return out, (h, c) if self.mode == "LSTM" else h
