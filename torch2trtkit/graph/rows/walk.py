"""Applies the rules to a graph node by node, and to the bodies of If and Loop."""

from collections.abc import Sequence
from dataclasses import replace

import onnx
import onnx_ir as ir

from ..edit import BOOL, INT64, subgraphs
from . import arithmetic, folding, indexing, layers, layout, sizes
from .sizes import Size
from .tensor import BY_PLACE, BY_SIZE, Call, NotShown, Tensor, holds_batch_size, of_constant, with_values

Known = Tensor | NotShown
"""A value that no output needs may fail to be shown, so a failure is passed on like a result."""

_RULES = arithmetic.RULES | indexing.RULES | layers.RULES | layout.RULES
_PLUGINS = {("TRT", "EfficientNMS_TRT"): layers.efficient_nms}
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_TAKE_THE_BATCH_SIZE = {
	"CastLike": (1,),
	"ConstantOfShape": (0,),
	"Expand": (1,),
	"Range": (0, 1, 2),
	"Reshape": (1,),
	"Resize": (3,),
	"Shape": (0,),
	"Size": (0,),
	"Slice": (1, 2),
	"Split": (1,),
	"Tile": (1,),
}
"""The inputs for which a rule itself judges a size that depends on the batch size."""
_JUDGE_PROBLEMS = {*arithmetic.ELEMENTWISE, "GatherND", "Identity", "ScatterND", "Shape", "Size"}
"""The operators whose rules themselves pass on a problem of an input, where it bears on the result."""
_JUDGE_STEPS = {*_JUDGE_PROBLEMS, *layout.RULES, "Gather"}


class Walk:
	"""Follows the batch axis through the nodes of one model."""

	def __init__(self, opset: int, batch: Size) -> None:
		self._opset = opset
		self._batch = batch
		self._known: dict[ir.Value, Known] = {}

	def run(self, graph: ir.Graph, inputs: Sequence[Known]) -> list[Known]:
		"""Returns what is known of the outputs of `graph`, given its inputs."""
		self._known.update(zip(graph.inputs, map(_settled, inputs)))
		for node in graph:
			results: Sequence[Known]
			try:
				results = self._step(node)
			except NotShown as error:
				error.node = error.node or node
				results = [error.with_traceback(None)] * len(node.outputs)
			except (IndexError, ValueError):  # as in a branch that is never taken
				results = [NotShown("has inputs whose shapes do not fit", node)] * len(node.outputs)
			self._known.update(zip(node.outputs, map(_settled, results)))
		return [self._find(value) for value in graph.outputs]

	def _find(self, value: ir.Value) -> Known:
		if value not in self._known:
			assert value.const_value is not None
			self._known[value] = of_constant(value.const_value)
		return self._known[value]

	def _step(self, node: ir.Node) -> Sequence[Known]:
		inputs = [None if value is None else _tensor(self._find(value)) for value in node.inputs]
		call = Call(node, inputs, self._opset, self._batch)
		op = "" if node.domain else node.op_type
		if op in ("If", "Loop"):
			return self._if(call) if op == "If" else self._loop(call)
		rule = _PLUGINS.get((node.domain, node.op_type)) or _RULES.get(op, _on_shared_inputs)
		found = rule(call)
		results = [found] if isinstance(found, Tensor) else list(found)
		if op in folding.FOLDED and (folded := folding.fold(call, results)):
			return folded
		problems = [tensor.problem for tensor in call.given if tensor.problem and op not in _JUDGE_PROBLEMS]
		for index, tensor in enumerate(call.inputs):
			if tensor and holds_batch_size(tensor) and index not in _TAKE_THE_BATCH_SIZE.get(op, ()):
				if op not in arithmetic.ELEMENTWISE:  # it may have reached the shape
					raise NotShown(BY_SIZE)
				problems.append(NotShown(BY_SIZE, node))
			if tensor and tensor.step != 0 and op not in _JUDGE_STEPS:
				problems.append(NotShown(BY_PLACE, node))
		return [replace(result, problem=problems[0], columns=()) for result in results] if problems else results

	def _if(self, call: Call) -> Sequence[Known]:
		_require_same_for_all(call[0])
		(condition,) = call.sizes(0) or [0]
		branches = [call.attribute("then_branch"), call.attribute("else_branch")]
		if isinstance(condition, int):
			return self.run(branches[not condition], [])
		first, second = (self.run(branch, []) for branch in branches)
		return [_either(call, _tensor(a), _tensor(b)) for a, b in zip(first, second)]

	def _loop(self, call: Call) -> Sequence[Known]:
		"""Runs the body on a state that stands for that of every round, which is widened until it does."""
		for tensor in filter(None, call.inputs[:2]):
			_require_same_for_all(tensor)
		state = [_either(call, call[index], call[index]) for index in range(2, len(call.inputs))]
		state = [replace(tensor, bounds=sizes.UNBOUNDED) for tensor in state]
		varying: set[Size] = set()
		while True:
			counters = [Tensor((), INT64, bounds=(0, sizes.LONGEST)), Tensor((), BOOL)]
			more, *results = map(_tensor, self.run(call.attribute("body"), [*counters, *state]))
			_require_same_for_all(more)
			wider = [_either(call, before, after, varying) for before, after in zip(state, results)]
			if all((a.shape, a.outer) == (b.shape, b.outer) for a, b in zip(state, wider)):
				break
			state = wider
		stacks = [_either(call, tensor, tensor) for tensor in results[len(state) :]]
		final = [replace(t, shape=tuple(sizes.any_length() if n in varying else n for n in t.shape)) for t in state]
		return final + [
			replace(
				stack, shape=(sizes.any_length(), *stack.shape), axis=None if stack.axis is None else stack.axis + 1
			)
			for stack in stacks
		]


def _settled(known: Known) -> Known:
	"""A shared tensor can be a size, so nothing is left of one with a problem."""
	if isinstance(known, NotShown) or known.axis is not None:
		return known
	return known.problem or with_values(known)


def _tensor(known: Known) -> Tensor:
	if isinstance(known, NotShown):
		raise known
	return known


def _on_shared_inputs(call: Call) -> list[Tensor]:
	"""An operator with no rule cannot tell rows apart that it never sees."""
	node = call.node
	if node.op_type in _RANDOM:
		raise NotShown("draws random numbers")
	if node.domain or subgraphs(node) or not onnx.defs.has(node.op_type) or any(t.axis is not None for t in call.given):
		raise NotShown("is not known to keep the rows of a batch apart")
	return call.results()


def _require_same_for_all(condition: Tensor) -> None:
	if condition.axis is not None:
		raise NotShown("decides for the whole batch by the values of its rows")
	if holds_batch_size(condition):
		raise NotShown(BY_SIZE)


def _either(call: Call, a: Tensor, b: Tensor, varying: set[Size] | None = None) -> Tensor:
	"""What holds for both tensors. `varying` collects the sizes that already stand for any length."""
	varying = set() if varying is None else varying
	for tensor in (a, b):
		if tensor.problem or tensor.step != 0 or holds_batch_size(tensor):
			raise tensor.problem or NotShown(BY_PLACE if tensor.step != 0 else BY_SIZE)
	if (a.rank, a.axis) != (b.rank, b.axis) or (a.axis is not None and a.shape[a.axis] != b.shape[a.axis]):
		raise NotShown("has results that hold the batch in different ways")
	shape = tuple(x if x == y or x in varying else sizes.any_length() for x, y in zip(a.shape, b.shape))
	varying.update(new for new, old in zip(shape, a.shape) if new != old)
	outer = 1 if a.axis is None else call.aligned([a, b])
	return Tensor(shape, a.dtype, a.axis, outer, bounds=sizes.hull([a.bounds, b.bounds]))
