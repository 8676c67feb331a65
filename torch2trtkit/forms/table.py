"""The forms by name, and how they are written into a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import infer_shapes
from ..passes.tidy import tidy
from .attention import keep_batch_first, project
from .convolutions import convolve, multiply_patches
from .pointwise import fold_scale, halve_last, split_norm

Form = Sequence[Mapping[str, Callable[[ir.Node, edit.Builder], ir.Value | None]]]
"""Rules by operator. The later sets run only if the first one applied. A rule returns the node's new result."""


def _attention(*, joined: bool, scaled: str) -> Form:
	return {"MatMul": partial(project, joined=joined, scaled=scaled)}, {"Transpose": keep_batch_first}


def _convolutions(*, norms_too: bool) -> Form:
	return {"Transpose": partial(convolve, norms_too=norms_too)}, {"Mul": halve_last}


ROUNDS: Sequence[Mapping[str, Form]] = (
	{
		"three projections": _attention(joined=False, scaled="query"),
		"three projections with scaled scores": _attention(joined=False, scaled="scores"),
		"one projection": _attention(joined=True, scaled="weights"),
	},
	{"patches as a matrix product": [{"Conv": multiply_patches}]},
	{"folded scale": [{"Mul": fold_scale}]},
	{"1x1 convolutions": _convolutions(norms_too=False), "channels first": _convolutions(norms_too=True)},
	{"LayerNorm in parts": [{"LayerNormalization": split_norm}]},
)
"""The forms in one round exclude each other. Each round starts from the winner of the one before."""
FORMS = {name: form for forms in ROUNDS for name, form in forms.items()}


def write_form(model: ir.Model, name: str, within: Callable[[ir.Node], bool] = lambda node: True) -> bool:
	"""Gives the nodes `within` the form `name`, and returns whether it applied to any."""
	changed = False
	for rules in FORMS[name]:
		for node in list(model.graph):
			if node.domain == "" and node.op_type in rules and edit.floats(node.outputs[:1]) and within(node):
				result = rules[node.op_type](node, edit.Builder(node, model.opset_imports[""]))
				if result is not None:
					changed = True
					edit.replace(node, [result])
		tidy(model)
		if not changed:
			return False
	infer_shapes(model)
	return True
