"""Runs torch.export on a flat view of the model, and translates the program to ONNX."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from ..errors import ExportError
from ..inputs.examples import Tensors, dtype_name
from ..inputs.plan import Edge
from ..operators.calls.overrides import overridden
from ..operators.rewrites.bounds import Bounds
from ..operators.rewrites.rules import Context
from ..passes import quiet
from ..provenance import causes, source
from ..provenance.handlers import Caught
from ..spec import nesting
from ..spec.shapes import Shapes, ShapeSpace, TensorSpec
from ..spec.signature import Signature
from ..spec.targets import Target
from ..torch_compat.size_bounds import bounds_remembered
from ..torch_compat.size_patches import sizes_as_ints
from ..torch_compat.slices import slices_followed
from ..torch_compat.symbols import GuardOnDataDependentSymNode, assume
from ..torch_compat.tracing import asserts_kept, is_fake, sizes_kept_dynamic, zero_allowed
from .checks import Checks
from .lines import NodeLines, line_behind
from .model import borrowed, copies
from .randomness import Generators, random_operators
from .sizes.baked import FailingGuard
from .sizes.float_sizes import inexact_counts, rounding_nodes, write_in_integers
from .sizes.guard_log import GuardLog, OnForced, is_certain
from .sizes.guards import Guard, GuardReader, Places
from .sizes.python_sizes import PythonSizes
from .sizes.size_keys import SizeKeys
from .translate import translate


@dataclass(frozen=True)
class Trace:
	"""A model's ONNX graph, with its outputs and the conditions on sizes that it was traced under."""

	model: ir.Model
	result: nesting.Layout
	outputs: tuple[TensorSpec, ...]
	guards: list[Guard]
	problems: list[str]
	"""The lines that could not be translated, each with the reason."""
	notes: list[str]
	traced_at: Sequence[Shapes] = ()
	"""The shapes of every trace of the model, those for the other sides of its branches too."""


@dataclass(frozen=True)
class Program:
	"""What torch.export made of the model at some sizes. Translating it takes longer, and may add guards."""

	exported: torch.export.ExportedProgram
	result: nesting.Layout
	places: Places
	guards: list[Guard]
	translated: Callable[[], Trace]


@dataclass(frozen=True)
class Captured:
	"""The result of capture: a graph that holds at every size of `space`."""

	trace: Trace
	space: ShapeSpace
	"""The space that was asked for, with the ties and the strides that the model needs."""
	failing_guards: list[FailingGuard]

	@property
	def edges(self) -> list[Edge]:
		"""Returns the sizes at which the failing guards fail, to verify at."""
		return [Edge(f.guard.holds, f.guard.by_model, f.profile, f.sizes) for f in self.failing_guards]


class _Flat(nn.Module):
	"""Tensors in, tensors out. Learns the layout of the model's result, unless `result` is set beforehand."""

	def __init__(
		self, model: nn.Module, signature: Signature, space: ShapeSpace, learned: dict[str, Any], on_forced: OnForced
	) -> None:
		super().__init__()
		self.model = model
		self.signature = signature
		self.space = space
		self.on_forced = on_forced
		self.names = [spec.name for spec in space.inputs]
		self.ties = [space.places(axis) for axis in (*space.axes, *space.sums)]
		self.sums = [
			(space.places(axis)[0], [space.places(term)[0] if isinstance(term, str) else term for term in terms])
			for axis, terms in space.sums.items()
		]
		self.result = learned.get("result")
		self.learn = learned.update  # torch.export undoes what forward stores on a module
		self.training = False

	def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
		inputs = dict(zip(self.names, tensors))
		for (name, index), *others in self.ties:
			for other, other_index in others:
				assume(inputs[name].shape[index] == inputs[other].shape[other_index])
		for (name, index), terms in self.sums:
			parts = [term if isinstance(term, int) else inputs[term[0]].shape[term[1]] for term in terms]
			assume(inputs[name].shape[index] == sum(parts))
		if self.result is None and is_fake(tensors[0]):
			self.learn(caught=(caught := Caught()))
			with NodeLines(GuardLog(tensors, self.space, self.on_forced), caught), caught.watching():
				value, state = self.signature.run(self.model, inputs)
		else:  # a strict trace, in which Dynamo keeps whole stacks, or the run before it
			value, state = self.signature.run(self.model, inputs)
		result = self.result or self.signature.describe_result(value, state, set(self.names))
		outputs = nesting.flatten(result, value, "output", {}) | state
		if self.result is None:
			self.learn(result=result, dtypes={name: _output_dtype(name, tensor) for name, tensor in outputs.items()})
		return tuple(outputs.values())


def _output_dtype(name: str, tensor: torch.Tensor) -> str:
	try:
		return dtype_name(name, tensor)
	except ExportError as error:
		raise ExportError(error.what, line_behind(tensor), remedy=error.remedy) from None


class Tracer:
	"""Captures one model. A strict trace reuses what an earlier, non-strict one learned about the result."""

	def __init__(self, model: nn.Module, signature: Signature, space: ShapeSpace, target: Target, opset: int) -> None:
		self._model = model
		self._signature = signature
		self._space = space
		self._target = target
		self._opset = opset
		self._learned: dict[str, Any] = {}
		self._checks = Checks()
		self._traced_at: list[Shapes] = []
		self._size_keys = SizeKeys()
		self._generators = Generators()
		self.python_sizes = PythonSizes()

	def trace(self, inputs: Tensors, *, strict: bool) -> Program:
		"""Runs torch.export on `inputs`. An axis of size 0 or 1 is a constant of the program."""
		shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
		if shapes not in self._traced_at:
			self._generators.refuse_draws(partial(self._run, inputs))
			self._traced_at.append(shapes)
		if not strict:
			self._learned.clear()
		elif not self._learned:
			with borrowed(self._model):
				self._flat()(*copies(inputs, None).values())
		try:
			with tracing():
				program = self._export(inputs, strict)
		except ExportError as error:
			# torch loses track of the running modules if one raises and another goes on.
			if error.__cause__ and not source.of_exception(error.__cause__) and (caught := self._learned.get("caught")):
				self._refuse_caught(caught, inputs, strict)
			raise
		if caught := self._learned.get("caught"):
			self._refuse_caught(caught, inputs, strict)
		self._checks.require_idle(program)
		if not self._learned["dtypes"]:
			raise ExportError("the model returns no tensor.", remedy="Return the tensors that the engine is for.")
		reader = GuardReader(program, self._space)
		translated = cache(partial(self._translate, program, dict(self._learned), reader))
		return Program(program, self._learned["result"], reader.places, reader.guards(), translated)

	def _translate(self, program: torch.export.ExportedProgram, learned: dict[str, Any], reader: GuardReader) -> Trace:
		with borrowed(self._model), tracing():
			context = Context(self._target, self._opset, Bounds(program, self._space))
			model, decomposed = translate(program, context)
			exact = write_in_integers(model, decomposed, context.bounds)
		outputs = tuple(
			TensorSpec(name, dtype, tuple(size if isinstance(size, int) else None for size in value.shape or ()))
			for (name, dtype), value in zip(learned["dtypes"].items(), model.graph.outputs, strict=True)
		)
		rounded = reader.rounding_guards(node for node in rounding_nodes(decomposed) if node not in exact)
		notes = [*self._checks.notes, *context.notes]
		guards = [*reader.guards(), *rounded]
		problems = [*random_operators(program), *inexact_counts(decomposed, exact), *context.problems]
		return Trace(model, learned["result"], outputs, guards, problems, notes, self._traced_at)

	def _run(self, inputs: Tensors, watching: contextlib.AbstractContextManager[None]) -> None:
		"""Calls the model in PyTorch. If it fails, so does the trace."""
		with borrowed(self._model), watching, contextlib.suppress(Exception):
			self._signature.call(self._model, copies(inputs, None))

	def _refuse_caught(self, caught: Caught, inputs: Tensors, strict: bool) -> None:
		"""Raises if the model has caught an exception that PyTorch itself does not raise, or would for other values."""
		if caught.on_types:
			raise ExportError(
				"the model tests the exact type of a dynamic size, and a trace would take the other side of that.",
				caught.on_types[0],
				remedy="Use isinstance(size, int).",
			)
		if caught.on_values:
			raise ExportError(
				"the model catches an error that depends on a tensor's values, and an engine cannot follow that.",
				caught.on_values[0],
				remedy="Remove the try, or test the values and choose with torch.where.",
			)
		if caught.errors and not strict:
			self._run(inputs, (usual := Caught()).watching())
			if error := next((error for place, error in caught.errors.items() if place not in usual.errors), None):
				self.python_sizes.suspect_cause(error)
				refusal = _capture_error(error, self._model)
				refusal.add("The model catches the error that tracing raises there, and so took a path of its own.")
				raise refusal from error

	def _flat(self) -> _Flat:
		return _Flat(self._model, self._signature, self._space, self._learned, self.python_sizes.suspect)

	def _export(self, inputs: Tensors, strict: bool) -> torch.export.ExportedProgram:
		dynamic = tuple(
			{i: torch.export.Dim.AUTO for i, axis in enumerate(spec.shape) if isinstance(axis, str) and given[i] > 1}
			for spec, given in zip(self._space.inputs, (tensor.shape for tensor in inputs.values()))
		)
		may_be_empty = [
			inputs[name].shape[index]
			for axis in (*self._space.axes, *self._space.sums)
			if any(0 in self._space.values(axis, profile) for profile in range(len(self._space.profiles)))
			for name, index in self._space.places(axis)
		]
		while True:
			with zero_allowed(may_be_empty), contextlib.ExitStack() as stack:
				helps = (
					borrowed(self._model),
					overridden(),
					self._checks.answered(),
					self.python_sizes.followed(),
					self._size_keys.followed(),
					sizes_as_ints(source.is_model_code),
				)
				for context in [asserts_kept()] if strict else helps:
					stack.enter_context(context)
				try:
					tensors = tuple(inputs.values())
					return torch.export.export(self._flat(), tensors, dynamic_shapes=(dynamic,), strict=strict)
				except ExportError:
					raise
				except Exception as error:
					if strict or not self._checks.reconsider(error):
						self.python_sizes.suspect_cause(error)
						raise _capture_error(error, self._model) from error


@contextlib.contextmanager
def tracing() -> Iterator[None]:
	"""Applies the settings under which torch traces a model, or a program again, and silences its output.

	torch prints whole graphs and advice on its own API when capture fails; the error raised says what matters.
	"""
	with quiet(logging.CRITICAL), warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
		warnings.simplefilter("ignore")
		with sizes_kept_dynamic(), bounds_remembered(), slices_followed(is_certain):
			yield


def _capture_error(error: BaseException, model: nn.Module) -> ExportError:
	return causes.of_trace(error, model, isinstance(error, GuardOnDataDependentSymNode))
