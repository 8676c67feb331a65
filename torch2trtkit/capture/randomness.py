"""Finds where a model draws random numbers. An engine would give one draw for ever, or none."""

import ast
import gc
import itertools
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..errors import ExportError
from ..graph.flow import closure
from ..provenance import source
from ..provenance.handlers import traced_by
from ..provenance.statements import line_of, model_frames, source_of, value_of
from ..torch_compat.operators import arguments_by_name, schema_of
from ..torch_compat.programs import all_nodes

Run = Callable[[AbstractContextManager[None]], None]
"""Calls the model inside the context that it is given."""
_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")
"""The arguments that turn an operator's randomness off, if they are false or 0."""
_Draws = dict[tuple[str, int], list[bytes]]
"""By line and generator, the states that the line left it in."""


def random_operators(program: ExportedProgram) -> list[str]:
	"""Returns a problem for each of torch's random operators that a result depends on."""
	return [
		f"{source.of_meta(node.meta)}\n  {node.target.overloadpacket} gives random values in eval mode, and an engine"
		" cannot; turn it off (for dropout, pass training=self.training), or make the noise an input"
		for node in all_nodes(program.graph_module)
		if _is_random(node) and _is_used(node)
	]


def _is_random(node: Any) -> bool:
	if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
		return False
	given = arguments_by_name(node.target, node.args, node.kwargs)
	return not any(given.get(name) in (False, 0) for name in _SWITCHES)


def _is_used(node: Node) -> bool:
	"""LayerDrop, for one, draws a number in eval mode and ignores it."""
	reached = closure([node], lambda part: part.users)
	return any(part.op == "output" or getattr(schema_of(part.target), "is_mutable", False) for part in reached)


class Generators:
	"""Watches Python's and NumPy's random generators in this process, the global ones and a model's own."""

	def __init__(self) -> None:
		kinds = set(_with_subclasses(random.Random, np.random.BitGenerator, np.random.RandomState))
		objects = gc.get_objects()
		found = itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
		shared = (getattr(function, "__self__", None) for function in (random.random, np.random.rand))
		self._all = {id(one): one for one in (*shared, *found) if one and not isinstance(one, random.SystemRandom)}

	def refuse_draws(self, run: Run) -> None:
		"""Raises if the result of the model that `run` calls may depend on chance."""
		before = {key: _state(one) for key, one in self._all.items()}
		used: list[Any] = []

		@contextmanager
		def noting_use() -> Iterator[None]:
			with _noting_entropy(unseeded):
				yield
			used.extend(one for key, one in self._all.items() if _frozen(_state(one)) != _frozen(before[key]))

		unseeded: list[str] = []
		again: list[str] = []
		first: _Draws = {}
		second: _Draws = {}
		run(noting_use())
		if unseeded:
			run(_noting_entropy(again))
		try:
			# A generator that the model seeds itself is left the same by each run, wherever it stood.
			for draws, skipped in ((first, 1), (second, 2)) if used else ():
				run(_noting_draws(draws, used, skipped))
		finally:
			for one in used:
				_restore(one, before[id(one)])
		lines = [key[0] for key in first if key in second and first[key] != second[key]]
		lines += [line for line in unseeded if line in again]
		if lines:
			raise ExportError(
				"the model draws random numbers in eval mode, and an engine would repeat one draw for ever.",
				lines[0],
				remedy="Draw them only if self.training, or pass them to the model as a tensor.",
			)


def _with_subclasses(*kinds: type) -> Iterator[type]:
	for kind in kinds:
		yield kind
		yield from _with_subclasses(*kind.__subclasses__())


def _state(generator: Any) -> Any:
	if isinstance(generator, random.Random):
		return generator.getstate()
	return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state


def _frozen(state: Any) -> Any:
	return state if isinstance(state, tuple) else pickle.dumps(state)


def _restore(generator: Any, state: Any) -> None:
	if isinstance(generator, random.Random):
		generator.setstate(state)
	elif isinstance(generator, np.random.RandomState):
		generator.set_state(state)
	else:
		generator.state = state


@contextmanager
def _noting_draws(draws: _Draws, generators: list[Any], skipped: int) -> Iterator[None]:
	for generator in generators * skipped:
		(generator.random_raw if isinstance(generator, np.random.BitGenerator) else generator.random)()
	states = [_frozen(_state(one)) for one in generators]
	running: list[tuple[FrameType, int]] = []

	def on_event(frame: FrameType, event: str, details: Any) -> Any:
		if not source.is_model_frame(frame):
			return None
		for number, generator in enumerate(generators):
			if (state := _frozen(_state(generator))) != states[number]:
				states[number] = state
				if running and not _is_for_training(*running[-1]):
					draws.setdefault((line_of(*running[-1]), number), []).append(state)
		if event != "call":
			running.pop()
		if event != "return":
			running.append((frame, frame.f_lineno))
		return on_event

	with traced_by(on_event):
		yield


def _is_for_training(frame: FrameType, line: int) -> bool:
	"""Whether what a line draws counts only if some module's `training` is true, which it is not."""
	file = source_of(frame)

	def is_off(test: ast.AST) -> bool:
		if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
			return any(map(is_off, test.values))
		return isinstance(test, ast.Attribute) and test.attr == "training" and value_of(test, frame) is False

	def is_idle(use: ast.AST) -> bool:
		return any(
			is_off(node)
			or (isinstance(node, ast.If) and child in node.body and is_off(node.test))
			or (isinstance(node, ast.IfExp) and child is node.body and is_off(node.test))
			for node, child in file.around(use)
		)

	if not (calls := [node for node in file.at(line) if isinstance(node, ast.Call)]):
		return False
	return all(map(is_idle, calls)) or ((uses := file.uses(calls[-1])) is not None and all(map(is_idle, uses)))


@contextmanager
def _noting_entropy(lines: list[str]) -> Iterator[None]:
	"""Notes where the model asks the system for entropy, as a generator does that is made with no seed."""
	entropy = vars(random)["_urandom"]
	seed = random.Random.seed

	def note() -> None:
		if frame := next(filter(source.is_model_frame, model_frames()), None):
			calls = [node for node in source_of(frame).at(frame.f_lineno) if isinstance(node, ast.Call)]
			# A RandomState takes entropy first, and then its seed.
			seeds = (call for call in calls if ast.unparse(call.func).endswith("RandomState"))
			given = [value for call in seeds for value in (*call.args, *(word.value for word in call.keywords))]
			is_seeded = any(value_of(value, frame) is not None for value in given)
			if not (is_seeded or _is_for_training(frame, frame.f_lineno)):
				lines.append(line_of(frame, frame.f_lineno))

	def noting_entropy(count: int) -> bytes:
		note()
		return entropy(count)

	def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
		if a is None:
			note()
		seed(generator, a, version)

	with mock.patch.object(random, "_urandom", noting_entropy), mock.patch.object(random.Random, "seed", noting_seed):
		yield
