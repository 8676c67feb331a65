"""Chooses a form for each kind of block in a graph, and writes the graph in those forms."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import onnx_ir as ir

from ..backend.stages import counted
from ..graph.edit import infer_shapes
from ..passes.tidy import tidy
from ..provenance import source
from ..spec.targets import Target
from .blocks import Block, at_usual_shapes, cut, digest, find_blocks, inputs_of, products
from .one_token import take_token_early
from .table import FORMS, write_form
from .timer import Timer

FEWEST_WEIGHTS = 200_000
FEWEST_PRODUCTS = 10**9
"""A graph with fewer multiplications in its blocks is left as it is, and so is a kind of block with a tenth of that."""
_CHOSEN = "pkg.torch2trtkit.forms"
"""Node metadata while the forms are written, which new nodes inherit: the node's forms, with a line each."""


def has_many_weights(model: ir.Model) -> bool:
	"""Returns whether the model is large enough for `choose_forms` to be worth calling."""
	return (
		sum(value.const_value.size for value in model.graph.initializers.values() if value.const_value)
		>= FEWEST_WEIGHTS
	)


def choose_forms(
	model: ir.Model,
	shapes: Mapping[str, Sequence[int]],
	target: Target,
	timer: Timer | None,
	kept: Collection[str] = (),
) -> tuple[ir.Model, list[str]]:
	"""Returns a copy of `model` in the chosen forms, or `model` if there are none, and notes for the report.

	`shapes` are the inputs' usual ones. With no `timer`, the forms are those that `target` is documented to fuse.
	A block with a node named in `kept` stays as it is.
	"""
	copy = model.clone()
	for value in copy.graph.outputs:
		value.shape = None
	blocks = [block for block in find_blocks(infer_shapes(copy).graph) if not any(node.name in kept for node in block)]
	usual = at_usual_shapes(copy, blocks, shapes) if blocks else {}
	kinds: dict[str, list[Block]] = defaultdict(list)
	for block in blocks:
		if all(value in usual for value in inputs_of(block)):
			kinds[digest(block, usual)].append(block)
	work = {key: len(kind) * products(kind[0], usual) for key, kind in kinds.items()}
	if sum(work.values()) < FEWEST_PRODUCTS:
		return model, []

	chosen: dict[str | None, list[str]] = {}
	notes = []
	keys = sorted((key for key in kinds if work[key] >= FEWEST_PRODUCTS / 10), key=work.__getitem__, reverse=True)
	for kind in map(kinds.__getitem__, counted(keys, "blocks")):
		block = _sample(kind)
		piece = cut(copy, block)
		if timer:
			choice = timer.choose(digest(block, usual), piece, [usual[value] for value in inputs_of(block)])
			forms = choice.forms
			facts = [f"{choice.after:.3f} ms against {choice.before:.3f} as written"] * bool(choice.before)
			why = "; ".join(facts + ["some forms could not be timed"] * (not choice.is_complete))
		else:
			forms = [name for name in target.fused_forms if write_form(piece, name)]
			why = f"not timed, as {target} is documented to fuse it" * bool(forms)
		if why:
			notes.append(f"the form of {_place(kind)}: {', '.join(forms) or 'as written'} ({why})")
		chosen |= {node.name: forms for block in kind for node in block if forms}
	_write(copy, chosen)
	if take_token_early(copy.graph):
		tidy(copy)
		notes.append("the last layers are computed only for the token that is read")
	elif not chosen:
		return model, notes
	for node in copy.graph:
		for value in node.outputs:
			value.shape = None
	for value, given in zip(copy.graph.outputs, model.graph.outputs):
		value.shape = given.shape
	return copy, notes


def _sample(kind: Sequence[Block]) -> Block:
	"""Returns the nodes to time. Convolutions have layouts of their own, so the way from block to block counts too."""
	first, *others = kind
	joins = others and first[-1].outputs[0] in inputs_of(others[0]) and any(node.op_type == "Conv" for node in first)
	return first + others[0] if joins else first


def _place(kind: Sequence[Block]) -> str:
	layer = next(node for node in kind[0] if node.op_type in ("Conv", "MatMul"))
	name = source.modules_of(layer)[-1] or layer.name
	return f"the block with {name}" + f" and {len(kind) - 1} like it" * (len(kind) > 1)


def _write(model: ir.Model, chosen: Mapping[str | None, Sequence[str]]) -> None:
	for node in model.graph:
		node.metadata_props[_CHOSEN] = "\n".join(chosen.get(node.name, ()))
	for name in FORMS:
		if any(name in forms for forms in chosen.values()):
			write_form(model, name, partial(_has_form, name))
	for node in model.graph:
		node.metadata_props.pop(_CHOSEN, None)


def _has_form(name: str, node: ir.Node) -> bool:
	return name in node.metadata_props.get(_CHOSEN, "").splitlines()
