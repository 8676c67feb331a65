"""Runs a model in PyTorch, and notes what each call changes in the model and in its arguments."""

import dis
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...inputs.examples import Tensors
from ...inputs.random_state import random_state
from ...provenance import source
from ...provenance.statements import line_of
from ...spec import nesting
from ...spec.signature import Signature
from ...torch_compat.memory import repeatable_memory
from ...torch_compat.modules import TENSOR_TABLES, attributes_watched
from .. import attributes
from ..attributes import Path
from ..model import borrowed, copies
from ..saved import run_stepwise
from .dataflow import EARLIER_INPUT, INPUT, Dataflow, Sources, Step, memory
from .variables import Variables

_ANY_DEPTH = 100


@dataclass(frozen=True)
class Change:
	"""A tensor attribute that a call wrote into, replaced or created."""

	value: Tensor
	sources: Sources
	in_place: bool
	keeps_form: bool
	"""Whether a tensor of this shape and dtype was there before."""


@dataclass
class Call:
	"""What one call did."""

	steps: list[Step]
	reaching: Sources
	"""The sources of its results, of its writes to arguments, and of what it read out into Python."""
	reads_out: bool
	"""Whether it made a Python number of a value from the inputs."""
	leftover_line: str | None
	tensors: dict[Path, Change] = field(default_factory=dict)
	values: dict[Path, Any] = field(default_factory=dict)
	"""The other attributes that it changed."""
	read: set[Path] = field(default_factory=set)
	"""The attributes of modules whose earlier value it read."""
	lines: dict[Path, str | None] = field(default_factory=dict)
	renormalized: list[Path] = field(default_factory=list)
	written: list[str] = field(default_factory=list)
	"""The input tensors that it wrote into."""
	replaced: list[str] = field(default_factory=list)
	"""The input tensors in whose place it put another."""
	edited: list[str] = field(default_factory=list)
	"""The other parts of its arguments that it changed."""
	added: dict[Path, Any] = field(default_factory=dict)
	"""The entries that it added to its arguments."""


def changed_parameters(calls: Sequence[Call]) -> list[nn.Parameter]:
	"""Returns the model's parameters whose copies the calls have changed."""
	changed = (attributes.get(path) for call in calls for path in (*call.tensors, *call.renormalized))
	return [value for value in changed if isinstance(value, nn.Parameter)]


class Observer:
	"""Runs sequences of calls, each from the model's present state, which it leaves as it is."""

	def __init__(self, model: nn.Module, signature: Signature, *, on_cpu: bool) -> None:
		self._model = model
		self._signature = signature
		self._on_cpu = on_cpu
		self._bits: dict[Path, Sources] = {}
		self._variables = Variables(model)
		self._names = {**attributes.holders(model), Variables: ""}
		self._parameters: dict[int, tuple[Tensor, Tensor]] = {}
		"""Each parameter by its id, with the copy that the calls use. Copies last until a call changes one."""
		self.saw_autocast = False

	def bit(self, path: Path) -> Sources:
		"""Returns the bit of a tensor attribute among the sources of a value."""
		return self._bits.setdefault(path, 2 * EARLIER_INPUT << len(self._bits))

	def name(self, path: Path) -> str:
		"""Returns an attribute's name in messages."""
		return attributes.name_of(path, self._names)

	def run(self, sequence: Sequence[Tensors], state: Collection[Path] = ()) -> list[Call]:
		"""Calls the model on each of the inputs in turn, and returns what each call did.

		Stops at a call that raises. The attributes in `state` count as inputs, and are reset for each call.
		"""
		calls: list[Call] = []
		flow = Dataflow()
		with self._borrowed():
			initial = {path: attributes.duplicate(attributes.get(path)) for path in state}
			for inputs in sequence:
				for path, tensor in initial.items():
					attributes.put(path, attributes.duplicate(tensor))
				tensors = copies(inputs, "cpu" if self._on_cpu else None)
				with random_state():
					call = self._call(flow, tensors, state, calls[-1].added if calls else {})
				if call is None:
					break
				calls.append(call)
		self.saw_autocast |= flow.saw_autocast
		if len(calls) < len(sequence) or changed_parameters(calls):
			self._parameters.clear()
		return calls

	@contextmanager
	def _borrowed(self) -> Iterator[None]:
		with attributes.restored(self._model):
			with torch.inference_mode(False):
				attributes.replace_tensors(self._model, self._own_parameter)
			with borrowed(self._model, on_cpu=self._on_cpu):
				run_stepwise(self._model, [])
				yield

	def _own_parameter(self, tensor: Tensor) -> Tensor:
		if not isinstance(tensor, nn.Parameter):
			return tensor
		if id(tensor) not in self._parameters:
			device = "cpu" if self._on_cpu and not tensor.is_meta else None
			self._parameters[id(tensor)] = tensor, attributes.duplicate(tensor, device)
		return self._parameters[id(tensor)][1]

	def _attributes(self) -> dict[Path, Any]:
		return attributes.walk(list(self._names)[:-1]) | self._variables.values()

	def _call(
		self, flow: Dataflow, tensors: Tensors, state: Collection[Path], added: Mapping[Path, Any]
	) -> Call | None:
		arguments = _Arguments(self._signature.arguments_with(tensors))
		caches = {name: vars(arguments).pop(name) for name in self._signature.caches}  # which the signature follows
		for keys, value in added.items():
			attributes.put((arguments, *keys), value)
		given = attributes.walk([arguments], _ANY_DEPTH)
		before = self._attributes()
		held = {path: value for path, value in before.items() if isinstance(value, Tensor)}
		forms = {path: _form(value) for path, value in (before | given).items()}
		memories = {path: memory(value) for path, value in (held | given).items() if isinstance(value, Tensor)}
		known = [(tensor, self.bit(path) | INPUT * (path in state)) for path, tensor in held.items()]
		flow.begin([*known, *((tensor, INPUT) for tensor in tensors.values())])
		with repeatable_memory(), _watching(self._names) as (read, lines):
			try:
				with flow:
					result = self._signature.apply(self._model, vars(arguments) | caches), caches
				layout = nesting.describe(result, "output", set())
			except Exception:  # capture and verification say what is wrong
				return None
		results = nesting.flatten(layout, result, "output", {})
		flow.note("return", [repr(layout), results])
		reaching = flow.sources(results) | flow.to_python | flow.tested
		call = Call(flow.steps, reaching, bool(flow.to_python & INPUT), flow.leftover_line, read=read)
		after = self._attributes()
		for path, value in after.items():
			if isinstance(value, Tensor):
				in_place = path in held and flow.was_written(held[path])
				if in_place or memory(value) is not memories.get(path) or _moved(value, held[path]):
					keeps_form = _form(value) == forms.get(path)
					call.tensors[path] = Change(value.detach().clone(), flow.sources(value), in_place, keeps_form)
					call.lines[path] = flow.line_of_write(value)
				elif flow.was_renormalized(value):
					call.renormalized.append(path)
			elif _form(value) != forms.get(path):
				call.values[path] = value
		call.values |= dict.fromkeys(before.keys() - after.keys())
		for path in (*call.tensors, *call.values):
			call.lines[path] = call.lines.get(path) or lines.get(_attribute(path)) or lines.get(("read", *path[:2]))
		_note_arguments(call, flow, tensors, given, attributes.walk([arguments], _ANY_DEPTH), forms, added)
		return call


class _Arguments:
	def __init__(self, arguments: Mapping[str, Any]) -> None:
		vars(self).update(arguments)


def _note_arguments(
	call: Call,
	flow: Dataflow,
	tensors: Tensors,
	before: Mapping[Path, Any],
	after: Mapping[Path, Any],
	forms: Mapping[Path, Any],
	added: Mapping[Path, Any],
) -> None:
	"""An entry that a call removes is not noted: no later call can be made with what is left."""
	names = {id(tensor): name for name, tensor in tensors.items()}
	call.written = [name for name, tensor in tensors.items() if flow.was_written(tensor)]
	call.reaching |= flow.sources([tensors[name] for name in call.written])
	for path, value in after.items():
		old = before.get(path)
		parent = after.get(path[:-1])
		if path not in before:
			if isinstance(parent, list | tuple) and path[:-1] in before:
				call.edited.append(".".join(map(str, path[1:-1])))
			elif path[:-1] in before:
				call.added[path[1:]] = value
		elif id(old) in names and isinstance(value, Tensor):
			if value is not old:
				call.replaced.append(names[id(old)])
				call.reaching |= flow.sources(value)
		elif _form(value) != forms[path] and (attributes.items(value) is None or type(value) is not type(old)):
			call.edited.append(".".join(map(str, path[1:])))
	call.added |= added


def _moved(new: Tensor, old: Tensor) -> bool:
	"""Whether `new` is another view of the same memory."""
	return new is not old and not (new.layout == torch.strided and new.is_set_to(old))


def _form(value: Any) -> Any:
	"""What stands for a value when its changes are looked for. The contents of containers are looked at apart."""
	if isinstance(value, Tensor):
		return Tensor, None if value.is_nested else tuple(value.shape), value.dtype
	if isinstance(value, bool | int | float | complex | str | bytes | np.generic | torch.dtype | type(None)):
		return repr(value)
	if attributes.is_small_array(value):
		return value.shape, value.tobytes()
	if isinstance(value, set | frozenset):
		return frozenset(value)
	return type(value).__name__, len(attributes.items(value) or ())


def _attribute(path: Path) -> Path:
	"""The module and the name by which `path` is reached."""
	return (path[0], path[2]) if path[1] in TENSOR_TABLES and len(path) > 2 else path[:2]


@contextmanager
def _watching(modules: Collection[Any]) -> Iterator[tuple[set[Path], dict[Path, str | None]]]:
	"""Yields the attributes whose earlier value is read, and the line that assigns or reads each."""
	known = {id(module) for module in modules}
	read: set[Path] = set()
	lines: dict[Path, str | None] = {}

	def on_read(module: nn.Module, name: str, frame: FrameType) -> None:
		if id(module) not in known or (module, name) in lines or (module, name) in read:
			return
		if source.is_model_code(frame.f_code.co_filename) and frame.f_lasti not in _appends(frame.f_code):
			read.add((module, name))
			lines["read", module, name] = line_of(frame, frame.f_lineno)

	def on_assign(module: nn.Module, name: str) -> None:
		if id(module) in known:
			lines[module, name] = source.running_line()

	with attributes_watched(on_read, on_assign):
		yield read, lines


@lru_cache(maxsize=4096)
def _appends(code: CodeType) -> frozenset[int]:
	"""The places in the bytecode that fetch a list only to add to it, as for a log."""
	pairs = pairwise(dis.get_instructions(code))
	return frozenset(at for a, b in pairs if b.argval in ("append", "extend") for at in range(a.offset, b.offset))
