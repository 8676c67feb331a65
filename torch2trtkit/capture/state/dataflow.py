"""Follows which tensors each value of a model's call is computed from, while the call runs in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ...provenance import source
from ...torch_compat.eager import write_count

Sources = int
"""A set of the tensors that a value is computed from, with a bit for each."""
INPUT = 1
"""The bit for this call's inputs."""
EARLIER_INPUT = 2
"""The bit for what is left of an earlier call's somewhere outside the model."""

_READ_OUT = {"item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__"}
_TESTS = {"__bool__", "__contains__", "is_nonzero", "equal", "allclose"}
_WRITES = {"__setitem__", *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod"))}
_WRITES |= {f"__i{name}__" for name in ("pow", "and", "or", "xor", "lshift", "rshift")}
_OVERWRITES = {"copy_", "fill_", "zero_"}
_KEEP_VALUES = {"as_strided_", "detach_", "requires_grad_", "squeeze_", "swapaxes_", "t_", "transpose_", "unsqueeze_"}
_SAMPLED = 1024
"""The elements by which, with its sum, a constant is recognised."""


@dataclass(frozen=True)
class Step:
	"""One operation on values from the inputs."""

	operator: str
	operands: list[Any]
	"""Plain values, the shape of each tensor from the inputs, and a digest of each other tensor."""
	line: str | None

	def matches(self, other: Step) -> bool:
		"""Returns whether both compute the same function."""
		alike = self.operator == other.operator and len(self.operands) == len(other.operands)
		return alike and all(map(_same, self.operands, other.operands))


def _same(first: Any, second: Any) -> bool:
	if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
		return type(first) is type(second) and first == second
	return first.shape == second.shape and torch.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True)


def memory(tensor: Tensor) -> Any:
	"""Returns an object that a tensor shares with all its views."""
	return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _leaves(value: Any) -> Iterator[Any]:
	if isinstance(value, slice):
		value = (value.start, value.stop, value.step)
	if isinstance(value, list | tuple | Mapping):
		for item in value.values() if isinstance(value, Mapping) else value:
			yield from _leaves(item)
	else:
		yield value


def _tensors(value: Any) -> list[Tensor]:
	return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def _values_read(name: str, args: Any, kwargs: Mapping[str, Any]) -> Any:
	"""The arguments of an operation, less the tensors that only lend it a shape, a dtype or a device."""
	kwargs = {key: value for key, value in kwargs.items() if key != "out"}
	if name.endswith("_like") or name.startswith("new") or (name in _OVERWRITES and _fills_its_memory(args[0])):
		return args[1:], kwargs
	if name.endswith("_as") or name == "to":
		return args[:1], [value for value in (*args[1:], *kwargs.values()) if not isinstance(value, Tensor)]
	return args, kwargs


def _fills_its_memory(tensor: Tensor) -> bool:
	return tensor.layout == torch.strided and tensor.is_contiguous() and tensor.nbytes == memory(tensor).nbytes()


def _written(name: str, args: Any, kwargs: Mapping[str, Any]) -> list[Tensor]:
	in_place = name in _WRITES or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
	if in_place and name not in _KEEP_VALUES:
		return _tensors(args[:1] or list(kwargs.values())[:1])
	if (name == "batch_norm" and kwargs.get("training")) or (name == "instance_norm" and kwargs.get("use_input_stats")):
		return _tensors([args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")])
	return _tensors(kwargs.get("out"))


class Dataflow(TorchFunctionMode):
	"""Records a model's calls. `begin` starts each, and the attributes then describe it."""

	def __init__(self) -> None:
		super().__init__()
		self._sources = WeakIdKeyDictionary()
		self.saw_autocast = False
		self.begin([])

	def begin(self, known: list[tuple[Tensor, Sources]]) -> None:
		"""Starts a call whose inputs and attributes are `known`."""
		for key, sources in list(self._sources.items()):
			self._sources[key] = EARLIER_INPUT if sources & (INPUT | EARLIER_INPUT) else 0
		for tensor, _ in known:
			self._sources[memory(tensor)] = 0
		for tensor, sources in known:
			self._sources[memory(tensor)] |= sources
		self.steps: list[Step] = []
		self.to_python: Sources = 0
		"""The sources of the numbers that were read out of tensors."""
		self.tested: Sources = 0
		self.leftover_line: str | None = None
		"""Where a value from an earlier call's inputs was first used."""
		self._lines = WeakIdKeyDictionary()
		self._renormalized = WeakIdKeyDictionary()

	def sources(self, value: Any) -> Sources:
		"""Returns what the tensors in `value` were computed from."""
		found = 0
		for tensor in _tensors(value):
			found |= self._sources.get(memory(tensor), 0)
		return found

	def was_written(self, tensor: Tensor) -> bool:
		"""Returns whether this call wrote into the tensor's memory."""
		return memory(tensor) in self._lines

	def was_renormalized(self, tensor: Tensor) -> bool:
		"""Returns whether the tensor is the table of an embedding with `max_norm`.

		Its lookups do not depend on earlier ones, though they write into it.
		"""
		return memory(tensor) in self._renormalized

	def line_of_write(self, tensor: Tensor) -> str | None:
		"""Returns the model's line that last wrote into the tensor."""
		return self._lines.get(memory(tensor))

	def note(self, operator: str, values: Any) -> None:
		"""Adds a step on `values`."""
		self.steps.append(Step(operator, [self._operand(leaf) for leaf in _leaves(values)], source.running_line()))

	def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		kwargs = kwargs or {}
		if torch.compiler.is_dynamo_compiling():  # inside torch.cond and the like
			return func(*args, **kwargs)
		name = getattr(func, "__name__", "").partition(".")[0]
		self.saw_autocast |= torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
		versions = [(tensor, write_count(tensor)) for tensor in _tensors((args, kwargs))]
		result = func(*args, **kwargs)
		written = _written(name, args, kwargs)
		if name not in _KEEP_VALUES:
			written += [tensor for tensor, version in versions if write_count(tensor) != version and not written]
		if written or _tensors(result) or name in _READ_OUT or name in _TESTS:
			self._follow(name, _values_read(name, args, kwargs), written, _tensors(result))
		return result

	def _follow(self, name: str, read: Any, written: list[Tensor], results: list[Tensor]) -> None:
		if name in ("embedding", "embedding_bag"):
			self._renormalized.update({memory(tensor): True for tensor in written})
			written = []
		elif tables := [tensor for tensor in _tensors(read) if self.was_renormalized(tensor)]:
			for table in tables:  # read whole, it shows which rows earlier calls looked up
				self._sources[memory(table)] |= INPUT
				self._lines[memory(table)] = source.running_line()
		sources = self.sources(read)
		if sources & INPUT:
			self.note(name, read)
		if sources & EARLIER_INPUT and self.leftover_line is None:
			self.leftover_line = source.running_line()
		self.to_python |= sources if name in _READ_OUT else 0
		self.tested |= sources if name in _TESTS else 0
		for tensor in written:
			self._lines[memory(tensor)] = source.running_line()
			if name in _OVERWRITES and _fills_its_memory(tensor):
				self._sources[memory(tensor)] = 0
		for tensor in (*written, *results):
			self._sources[memory(tensor)] = self.sources(tensor) | sources

	def _operand(self, value: Any) -> Any:
		if not isinstance(value, Tensor):
			return repr(value) if isinstance(value, bool | int | float | str | torch.dtype) else None
		if value.is_nested or value.is_quantized or value.is_meta or value.layout != torch.strided:
			return None
		if self.sources(value) & INPUT:
			return tuple(value.shape)
		flat = value.detach().flatten()
		flat = torch.view_as_real(flat.resolve_conj()).flatten() if flat.is_complex() else flat
		return torch.cat([flat[:: len(flat) // _SAMPLED + 1].double(), flat.float().norm(1).double()[None]])
