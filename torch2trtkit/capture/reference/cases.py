"""Runs the user's own model at each planned point."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

import numpy as np
import torch

from ...artifact.spill import OutOfMemory, require_memory, spilled
from ...artifact.vectors import PYTORCH, Arrays, Case
from ...backend.stages import counted
from ...errors import ExportError, summarize
from ...inputs.arrays import to_array, to_tensors
from ...inputs.examples import Examples, Tensors
from ...inputs.maker import InputMaker
from ...inputs.plan import Point, plan
from ...provenance import source
from ...spec import nesting
from ...spec.nms import NmsSpec
from ...torch_compat.eager import ordered_ties
from .. import Captured
from ..model import borrowed
from ..state.stateful import StatefulSignature
from ..swapped import Swapped
from .gpu import has_gpu, on_the_gpu
from .recorder import NmsRecorder
from .steps import sequence_case

_SLOW = 2.0
"""The seconds on the CPU from which cases are worth a look at the cheap ones first, and one is worth the GPU."""
_OVERHEAD = 0.005
"""The seconds of a run that do not grow with its inputs."""
Watch = Callable[[Case, Callable[[], Arrays]], AbstractContextManager[None]]
"""Gives the context in which the model runs on a case. Its second argument runs the model on that case again."""


def reference_cases(
	swapped: Swapped,
	examples: Examples,
	captured: Captured,
	nms: Sequence[NmsSpec],
	first_look: Callable[[list[Case]], None] = lambda cases: None,
	watch: Watch | None = None,
) -> list[Case]:
	"""Runs the user's model at each planned size, and returns the test cases with its outputs.

	The reference is the model without replacements, but for what only a call of NMS inside one of them can give.
	If the other cases will be slow, `first_look` gets the example and the smallest case before they are run.
	"""
	reference = _Reference(swapped, examples, captured, nms, watch)
	model = swapped.original
	stateful = reference.stateful
	points = reference.points
	cheap = () if stateful or nms or watch else (0, len(examples.inputs))
	cases = reference.run_points(cheap)
	others = [number for number in range(len(points)) if number not in cases]
	if cases and sum(reference.seconds_for(points[number]) for number in others) > _SLOW:
		first_look(list(cases.values()))
	cases |= reference.run_points(others)
	ordered = [cases[number] for number in range(len(points))]
	if stateful and stateful.carried:
		with ordered_ties():
			ordered.append(sequence_case(model, stateful, reference.step, partial(reference.run_on, points[0])))
	for case in ordered:
		if nms and nms[0].name not in case.candidates:
			with swapped.applied() as root, NmsRecorder(nms) as recorder:
				examples.signature.call(root, reference.placed(case))
			recorder.store(case)
	return ordered


class _Reference:
	"""Makes the inputs of the planned points, and runs the model on them."""

	def __init__(
		self, swapped: Swapped, examples: Examples, captured: Captured, nms: Sequence[NmsSpec], watch: Watch | None
	) -> None:
		self._model = swapped.original
		self._examples = examples
		self._captured = captured
		self._nms = nms
		self._watch = watch
		self._maker = InputMaker(examples.inputs, captured.space)
		self._last: Case | None = None
		self._varies = True
		self._rates: list[float] = []
		"""The seconds for each element of the inputs, of each run on the CPU."""
		self.points = plan(captured.space, examples.shapes, captured.edges)
		self.stateful = stateful = examples.signature if isinstance(examples.signature, StatefulSignature) else None
		self._devices = {name: stateful.device if stateful else t.device for name, t in examples.inputs[0].items()}
		self._may_move = not (stateful or nms or watch) and all(tensor.is_cpu for tensor in examples.inputs[0].values())

	def run_points(self, numbers: Sequence[int]) -> dict[int, Case]:
		"""Returns the case of each of these points."""
		cases = {}
		with borrowed(self._model, on_cpu=bool(self.stateful and self.stateful.on_cpu)), ordered_ties():
			for number in counted(numbers, "test inputs"):
				cases[number] = self._last = self._case_at(number)
		return cases

	def seconds_for(self, point: Point) -> float:
		"""Estimates how long the model takes on the CPU. The best rate so far has the least overhead in it."""
		size = sum(map(math.prod, self._captured.space.shapes(point.sizes).values()))
		return size * min(self._rates, default=0)

	def step(self, number: int) -> Tensors:
		"""Returns the inputs of one call of a sequence."""
		make = self._maker.varied if self._varies and number else self._maker.resized
		return make(self._examples.shapes[0], number)

	def placed(self, case: Case) -> Tensors:
		"""Returns copies of the case's inputs on the devices of the example's."""
		tensors = to_tensors({name: spilled(array) for name, array in case.inputs.items()}, self._examples.inputs[0])
		return {name: tensor.to(self._devices[name]) for name, tensor in tensors.items()}

	def _case_at(self, number: int) -> Case:
		point = self.points[number]
		if point.example is not None:
			return self._run(point, self._examples.inputs[point.example])
		shapes = self._captured.space.shapes(point.sizes)
		# Pixels of uint8 are varied into noise, in which a detector finds nothing.
		make = self._maker.resized if self._watch and number % 2 and point.sizes else self._maker.varied
		try:
			case = self._run(point, make(shapes, number))
			if not any(np.isnan(array).any() for array in case.expected.values()):
				return case
		except OutOfMemory:
			raise
		except ExportError:
			pass
		self._varies = False  # the values may have had a structure that varying them broke
		try:
			return self._run(point, self._maker.resized(shapes, number))
		except ExportError:
			with suppress(ExportError):
				return self._run(point, self._maker.filled(shapes, number))
			raise

	def _run(self, point: Point, inputs: Tensors) -> Case:
		"""With state, that which the case before has left: the state at export is often all zeros."""
		stateful = self.stateful
		if stateful is None:
			return self.run_on(point, inputs)
		with suppress(ExportError):
			if self._last:
				left = {name: torch.from_numpy(self._last.expected[out]) for out, name in stateful.carried.items()}
				return self.run_on(point, inputs | left)
		return self.run_on(point, inputs | stateful.initial)

	def run_on(self, point: Point, inputs: Tensors) -> Case:
		"""Returns the case of these inputs, with the model's outputs."""
		clue = _clue(point, self.points[0], self._captured)
		case = Case(point.name, point.profile, _arrays(inputs), clue=clue, recipes=self._maker.recipes)
		if self._may_move and self.seconds_for(point) > _SLOW and has_gpu():
			# The model may hold or make tensors on the CPU, or the GPU may have too little memory.
			with suppress(Exception), on_the_gpu(self._model) as device:
				self._record(case, {name: tensor.to(device) for name, tensor in self.placed(case).items()})
				case.on_cpu = partial(self._again, case)
				return case
		start = time.perf_counter()
		with self._watch(case, partial(self._again, case)) if self._watch else nullcontext():
			self._record(case, self.placed(case))
		self._rates.append(max(time.perf_counter() - start - _OVERHEAD, 0) / max(case.size, 1))
		return case

	def _again(self, case: Case) -> Arrays:
		other = Case(case.name, case.profile, case.inputs, clue=case.clue)
		with borrowed(self._model), ordered_ties():
			self._record(other, self.placed(case))
		return other.expected

	def _record(self, case: Case, inputs: Tensors) -> None:
		try:
			with NmsRecorder(self._nms) if self._nms else nullcontext() as recorder:
				value, state = self._examples.signature.run(self._model, inputs)
		except Exception as error:
			require_memory(error, f"running the model in PyTorch on {case}")
			raise ExportError(
				f"the model fails in PyTorch on {case}.",
				source.of_exception(error, self._model),
				summarize(error),
				case.clue,
				remedy="Narrow `dynamic_axes` to the sizes that the model takes, tie equal axes by name, "
				"or state a stride with Axis(..., multiple_of=n).",
			) from error
		try:
			case.outputs[PYTORCH] = _arrays(nesting.flatten(self._captured.trace.result, value, "output", {}) | state)
		except ExportError as error:
			raise ExportError(f"the model's result changes its form on {case}.", str(error), case.clue) from None
		if recorder is not None and recorder.complete:
			recorder.store(case)


def _arrays(tensors: dict[str, torch.Tensor]) -> Arrays:
	return {name: spilled(to_array(tensor)) for name, tensor in tensors.items()}


def _clue(point: Point, example: Point, captured: Captured) -> str:
	space = captured.space
	lines = [
		f"{space.describe(axis)} is {size} here and {example.sizes[axis]} in the example"
		for axis, size in point.sizes.items()
		if size != example.sizes[axis]
	]
	failing = [
		failing.guard for failing in captured.failing_guards if not failing.guard.holds(space.shapes(point.sizes))
	]
	suspects: Sequence[object] = [guard for guard in failing if guard.by_model] or failing
	return "\n".join([*lines, *list(dict.fromkeys(map(str, suspects)))[:3]])
