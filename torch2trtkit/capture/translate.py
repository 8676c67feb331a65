"""A captured program to ONNX. It goes on past an operator that it cannot write, so that all are reported at once."""

import traceback
from functools import cache, partial
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..errors import ExportError, summarize
from ..inputs.arrays import to_array
from ..operators import extend
from ..operators.rewrites import decompositions
from ..operators.rewrites.complex_numbers import is_complex
from ..operators.rewrites.rules import Context
from ..operators.translations import TRANSLATIONS
from ..provenance import causes, source
from ..spec.targets import EXPORTER_OPSET
from ..torch_compat import exporter
from ..torch_compat.programs import weights_of

_GAP = "torch2trtkit.untranslated"


def translate(program: ExportedProgram, context: Context) -> tuple[ir.Model, ExportedProgram]:
	"""Translates a program to ONNX, and returns the graph and the decomposed program.

	The graph has gaps if `context` has problems afterwards.
	"""
	with (
		exporter.registry_cached(),
		exporter.decompositions_extended(partial(decompositions, program, context, more=extend.rules())),
		exporter.failures_handled(partial(_fold_or_skip, program, context.problems)),
	):
		try:
			translated = torch.onnx.export(
				program,
				opset_version=max(context.opset, EXPORTER_OPSET),
				custom_translation_table=TRANSLATIONS,
				optimize=False,
				verbose=False,
			)
		except Exception as error:
			raise _failure(error, context.problems) from error
	assert translated is not None and translated.exported_program is not None
	return translated.model, translated.exported_program


def _fold_or_skip(
	program: ExportedProgram,
	problems: list[str],
	node: torch.fx.Node,
	error: Exception,
	values: dict[str, Any],
	graph: ir.Graph,
) -> Any:
	"""Returns values for a node that failed to translate: constants if it has such, or else a gap, with a problem."""
	if (folded := fold(node, program, graph)) is not None:
		return folded
	where = source.of_meta(node.meta)
	if not any(problem.startswith(f"{where}\n") for problem in problems):
		absent = exporter.is_missing_translation(error)
		why = "has no ONNX form" if absent else f"cannot be translated: {summarize(_cause(error))}"
		if absent and is_complex([part.meta.get("val") for part in node.all_input_nodes]):
			why += " on complex tensors"
		if node.target in TRANSLATIONS and not isinstance(_cause(error), ExportError):
			why += f" {causes.OUR_FAULT}"
		problems.append(f"{where}\n  {getattr(node.target, 'overloadpacket', node.target)} {why}")
	return _gap(node, values, graph)


def _gap(node: torch.fx.Node, values: dict[str, Any], graph: ir.Graph) -> Any:
	"""Reads what the node does, so that the problems before it are not dropped as dead code."""
	inputs = [value for part in node.all_input_nodes if isinstance(value := values.get(part.name), ir.Value)]
	result: Any = node.meta.get("val")
	several = isinstance(result, list | tuple)
	gap = ir.Node(_GAP, "Gap", inputs, num_outputs=len(result) if several else 1, version=1)
	graph.append(gap)
	for value, part in zip(gap.outputs, result if several else [result]):
		exporter.copy_shape_and_type(value, part)
	return gap.outputs if several else gap.outputs[0]


def _cause(error: BaseException) -> BaseException:
	return error if error.__cause__ is None else _cause(error.__cause__)


def _failure(error: BaseException, problems: list[str]) -> ExportError:
	node = None
	while True:
		# torch's errors do not carry the node that they are about, but the frames that raised them do.
		for frame, _ in traceback.walk_tb(error.__traceback__):
			found = (frame.f_locals.get(name) for name in ("node", "n"))
			node = next((value for value in found if isinstance(value, torch.fx.Node) and value.op != "output"), node)
		if error.__cause__ is None:
			break
		error = error.__cause__
	return ExportError(
		f"{node.target if node else 'the model'} cannot be translated to ONNX.",
		source.of_meta(node.meta) if node else None,
		summarize(error),
		*problems,
		remedy="Write that line with other operators, or move it out of the model.",
	)


def fold(node: Node, program: ExportedProgram, graph: ir.Graph) -> ir.Value | list[ir.Value] | None:
	"""Adds the node's results to `graph` as constants. None if they depend on an input, or on chance.

	PyTorch so computes what has no ONNX form but follows from the weights alone, such as a matrix's pseudo-inverse.
	"""
	weights = weights_of(program)

	@cache
	def value(part: Node) -> Any:
		if (weight := weights.get(part.name)) is not None:
			return weight
		if not callable(part.target) or torch.Tag.nondeterministic_seeded in getattr(part.target, "tags", ()):
			raise ValueError("it is no constant")
		args, kwargs = torch.fx.node.map_arg((part.args, part.kwargs), value)
		return part.target(*args, **kwargs)

	try:
		result = value(node)
		constants = [_constant(tensor) for tensor in (result if isinstance(result, list | tuple) else [result])]
	except Exception:  # the operator is then reported as one with no form
		return None
	graph.extend(constants)
	outputs = [constant.outputs[0] for constant in constants]
	return outputs if isinstance(result, list | tuple) else outputs[0]


def _constant(tensor: torch.Tensor) -> ir.Node:
	tensor = tensor.detach().resolve_conj()
	array = ir.tensor(to_array((torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()))
	node = ir.node("Constant", [], {"value": array})
	node.outputs[0].dtype = array.dtype
	node.outputs[0].shape = ir.Shape(array.numpy().shape)
	return node
