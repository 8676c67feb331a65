"""Lets a dynamic size pass through `int`, `len`, NumPy and the like, which would make it a constant or raise.

Python gives a symbolic size no say in these. So in a file where a trace stumbled, the next trace finds stand-ins under
those names. They act as the originals on anything that is not symbolic.
"""

import builtins
import math
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...operators.calls import legacy
from ...operators.calls.sized import is_symbolic
from ...provenance import source
from ...torch_compat.pytree import tree_map_only
from ...torch_compat.size_patches import fakes_left_as_tensors
from ...torch_compat.tracing import is_fake
from .numpy_grids import MAKERS, TAKERS, Grid


def _number(convert: Callable[[Any], Any], value: Any) -> Any:
	return convert(value.item() if isinstance(value, Tensor) else value)


def _root(value: Any) -> Any:
	return torch.sym_sqrt(torch.sym_float(value))


def _extreme(name: str, *values: Any) -> Any:
	"""The builtin is torch's during a trace, which takes tensors and whole sizes, but branches on floats."""
	if len(values) < 2 or any(isinstance(value, Tensor) for value in values):
		return getattr(builtins, name)(*values)
	return reduce(getattr(torch, f"sym_{name}"), values)


class _Range:
	"""Stays symbolic as an index, as in x[range(len(x)), i]. No `Sequence`, since torch would iterate that."""

	def __init__(self, *ends: Any) -> None:
		self.ends = ends

	def __iter__(self) -> Iterator[int]:
		return iter(range(*self.ends))

	def __reversed__(self) -> Iterator[int]:
		return reversed(range(*self.ends))

	def __len__(self) -> int:
		return len(range(*self.ends))


class _StandInsAsArguments(TorchFunctionMode):
	"""Gives torch what it takes in the place of a stand-in, as in `x[range(n)]` and `x.type(torch.FloatTensor)`."""

	def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		if func in (Tensor.__getitem__, Tensor.__setitem__):
			args = tree_map_only(_Range, lambda steps: torch.arange(*steps.ends), args)
		kwargs = {name: _original(value) for name, value in (kwargs or {}).items()}
		return func(*map(_original, args), **kwargs)


_BUILTINS = dict(vars(builtins))
_OF_TENSORS_TOO: dict[Any, Callable[..., Any]] = {
	int: partial(_number, torch.sym_int),
	float: partial(_number, torch.sym_float),
	len: lambda sized: sized.shape[0] if isinstance(sized, Tensor) else len(sized),
	max: partial(_extreme, "max"),
	min: partial(_extreme, "min"),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
	**_OF_TENSORS_TOO,
	divmod: lambda dividend, divisor: (dividend // divisor, dividend % divisor),
	range: _Range,
	math.sqrt: _root,
	np.ceil: math.ceil,
	np.floor: math.floor,
	np.maximum: torch.sym_max,
	np.minimum: torch.sym_min,
	np.prod: math.prod,
	np.sqrt: _root,
	**dict.fromkeys((np.around, np.rint, np.round), round),
}
_INSTANCES = {int: (int, torch.SymInt), float: (float, torch.SymFloat)}


class _StandIn:
	"""For a function, a type, or a module that holds such."""

	def __init__(self, original: Any) -> None:
		self._original = original

	def __getattr__(self, name: str) -> Any:
		if name == "dtype" and self._original in _INSTANCES:  # by which NumPy takes it as one
			return np.dtype(self._original)
		return _stand_in(getattr(self._original, name))

	def __call__(self, *args: Any, **kwargs: Any) -> Any:
		is_of_grid = bool(args) and isinstance(args[0], Grid)
		if self._original in TAKERS:
			return (TAKERS[self._original] if is_of_grid else self._original)(*args, **kwargs)
		if self._original in MAKERS:
			is_dynamic = is_symbolic([list(x) if isinstance(x, torch.Size) else x for x in (*args, *kwargs.values())])
			return (MAKERS[self._original] if is_dynamic else self._original)(*args, **kwargs)
		if self._original in legacy.TYPES:
			if is_of_grid:
				return TAKERS[torch.tensor](args[0], *legacy.dtype_and_device(self._original))
			made = legacy.construct(self._original, *args, **kwargs)
			return self._original(*args, **kwargs) if made is None else made
		of_tensor = self._original in _OF_TENSORS_TOO and any(isinstance(x, Tensor) and is_fake(x) for x in args)
		follows = (of_tensor or is_symbolic(args)) and not kwargs
		return _FUNCTIONS[self._original](*args) if follows else self._original(*args, **kwargs)

	def __instancecheck__(self, value: Any) -> bool:
		return isinstance(value, _INSTANCES.get(self._original, self._original))

	def __eq__(self, other: object) -> bool:
		return other is self or other is self._original

	def __hash__(self) -> int:
		return hash(self._original)


_ORIGINALS = (*_FUNCTIONS, *MAKERS, *TAKERS, *legacy.TYPES, math, np, torch, torch.cuda)
_STAND_INS = {id(original): _StandIn(original) for original in _ORIGINALS}


def _stand_in(value: Any) -> Any:
	return _STAND_INS.get(id(value), value)


def _original(value: Any) -> Any:
	return value._original if type(value) is _StandIn else value


def _stays_a_tensor(tensor: Tensor, method: str) -> bool:
	"""A vector of integers stays a tensor where the model makes a list or an array of it, as for a packed sequence."""
	is_lengths = tensor.ndim == 1 and tensor.dtype in (torch.int32, torch.int64)
	return is_lengths and (method == "numpy" or is_symbolic(*tensor.shape))


@contextmanager
def _shadowed(namespace: dict[str, Any], visible: dict[str, Any]) -> Iterator[None]:
	"""Puts a stand-in into `namespace` for each of the `visible` values that has one."""
	names = [name for name, value in visible.items() if id(value) in _STAND_INS]
	own = {name: namespace[name] for name in names if name in namespace}
	namespace.update({name: _stand_in(visible[name]) for name in names})
	try:
		yield
	finally:
		for name in names:
			namespace.pop(name, None)
		namespace.update(own)


class PythonSizes:
	"""Keeps track of the files of one model that get stand-ins for `int`, `len` and the like."""

	def __init__(self) -> None:
		self._active: dict[int, dict[str, Any]] = {}
		self._suspected: dict[int, dict[str, Any]] = {}
		self._holders: dict[int, object] = {}

	def suspect(self, frames: Iterable[FrameType]) -> None:
		"""Notes the innermost file of the model among `frames` as one that may need stand-ins.

		`frames` were running, from the innermost outward, when a size became a constant or a trace raised.
		"""
		for frame in frames:
			# torch makes such a wrapper, with a new namespace, for each trace.
			is_generated = (frame.f_code.co_filename, frame.f_code.co_name) == ("<string>", "<lambda>")
			if source.is_model_frame(frame) and not is_generated:
				self._suspected[id(frame.f_globals)] = frame.f_globals
				holder = frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None
				if hasattr(holder, "__dict__") and not isinstance(holder, type):  # the `self` of a method
					self._holders[id(holder)] = holder
				return

	def suspect_cause(self, error: BaseException) -> None:
		"""Notes the file of the model that raised `error` as one that may need stand-ins."""
		self.suspect(reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)]))

	def widen(self) -> bool:
		"""Gives stand-ins to the files suspected since the last call, and says whether there were any."""
		grew = bool(self._suspected.keys() - self._active.keys())
		self._active |= self._suspected
		return grew

	@contextmanager
	def followed(self) -> Iterator[None]:
		"""Puts the stand-ins into the files that `widen` has chosen, for the length of a trace."""
		with ExitStack() as stack:
			for namespace in self._active.values():
				stack.enter_context(_shadowed(namespace, _BUILTINS | namespace))
			if self._active:
				for held in map(vars, list(self._holders.values())):  # as after `self.Tensor = torch.FloatTensor`
					kinds = {name: value for name, value in held.items() if any(value is t for t in legacy.TYPES)}
					stack.enter_context(_shadowed(held, kinds))
				stack.enter_context(_StandInsAsArguments())
				stack.enter_context(fakes_left_as_tensors(_stays_a_tensor))
			yield
