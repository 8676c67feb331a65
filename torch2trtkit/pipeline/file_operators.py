"""Gives an ONNX file the rewrites of a model: a node that the target lacks is captured as the equal torch operator."""

from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from ..capture import capture
from ..detection.splice import inserted
from ..foreign.interface import infer
from ..graph import edit
from ..inputs.examples import read_examples
from ..passes.limits import problem_of
from ..passes.simplify import tidy
from ..spec.axes import Axis, read_axes
from ..spec.shapes import ShapeSpace
from ..spec.targets import Target

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _scatter(x: Tensor, index: Tensor, updates: Tensor, reduction: str, axis: int = 0) -> Tensor:
	index = torch.where(index < 0, index + x.shape[axis], index).long()
	return x.scatter_reduce(axis, index, updates, _REDUCTIONS[reduction])


def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
	places = torch.arange(x.numel()).reshape(x.shape)[index.unbind(-1)]
	return x.flatten().scatter_reduce(0, places.flatten(), updates.flatten(), _REDUCTIONS[reduction]).reshape(x.shape)


_IN_TORCH: dict[str, Any] = {"ScatterElements": _scatter, "ScatterND": _scatter_nd}
_IN_TORCH |= {f"Bitwise{name}": getattr(torch, f"bitwise_{name.lower()}") for name in ("And", "Not", "Or", "Xor")}


def rewrite_as_in_a_model(model: ir.Model, space: ShapeSpace, target: Target, opset: int) -> None:
	"""Rewrites each such node whose sizes are fixed or are those of the file's inputs."""
	nodes = [node for node in model.graph if node.op_type in _IN_TORCH and problem_of(node, target, opset)]
	if nodes:
		infer(model)
	axes = {}
	for name in space.axes:
		lows, usual, highs = zip(*(profile[name] for profile in space.profiles))
		axes[name] = Axis(min(lows), usual[0], max(highs), name)
	for number, node in enumerate(nodes):
		values = list(filter(None, node.inputs))
		shapes = [[n if isinstance(n, int) else axes.get(str(n)) for n in v.shape or ()] for v in values]
		if any(value.shape is None or None in shape for value, shape in zip(values, shapes)):
			continue
		sizes: Any = ([getattr(n, "opt", n) for n in shape] for shape in shapes)
		tensors = [torch.zeros(s, dtype=getattr(torch, str(v.dtype.numpy()))) for s, v in zip(sizes, values) if v.dtype]
		examples = read_examples(call := _Call(node), (tensors,), None, ())
		dynamic = ({at: n for at, n in enumerate(shape) if isinstance(n, Axis)} for shape in shapes)
		own = read_axes(dict(zip(examples.dtypes, dynamic)), examples.dtypes, examples.shapes)
		if not (trace := capture(call, examples, own, target, opset).trace).problems:
			edit.replace(node, inserted(trace.model, node, f"rewritten{number}", ""))
			tidy(model)


class _Call(torch.nn.Module):
	def __init__(self, node: ir.Node) -> None:
		super().__init__()
		self.operator = node.op_type
		self.options = {name: attribute.value for name, attribute in node.attributes.items()}

	def forward(self, inputs: list[Tensor]) -> Tensor:
		return _IN_TORCH[self.operator](*inputs, **self.options)
