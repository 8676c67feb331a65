"""Finds every obstacle to an export. A trace stops at the first, so it is helped past each with a real run's values."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from ..capture.placement import FAILS
from ..errors import ExportError
from ..provenance import source
from ..torch_compat.pytree import tree_leaves
from ..torch_compat.symbols import free_unbacked_symbols
from ..torch_compat.tracing import is_fake

_READS_VALUES = re.compile(r"__(array|bool|float|format|index|int)__|allclose|equal|is_nonzero|item|numpy|tolist")
_MOST_TRACES = 30
_Place = tuple[tuple[str, int], ...]
"""The file and number of the user's line, and of a library's line inside it."""


@dataclass(frozen=True)
class Obstacle:
	"""Something that stops an export: the user's line if it has one, the cause and the remedy."""

	line: str | None
	cause: str
	remedy: str | None


def find_obstacles(model: nn.Module, convert: Callable[[bool], Any]) -> tuple[list[Obstacle], bool]:
	"""Returns the obstacles, and whether those are all. `convert` raises an export's refusal; it takes `is_dynamic`."""
	found: dict[_Place, Obstacle] = {}
	replay = _Replay()

	def reaches_the_end(is_dynamic: bool) -> bool:
		for _ in range(_MOST_TRACES):
			try:
				with replay.during_calls(model):
					convert(is_dynamic)
				return True
			except ExportError as error:
				if error.what == FAILS:
					raise
				place = _place("\n".join(error.evidence))
				if is_dynamic and replay.has_fixed_sizes and place not in replay.before_fixed_sizes:
					return False  # the refusal may be the replay's doing
				for part in error.parts or [error]:
					lines = "\n".join(re.findall(r"(?m)^[^:\n]+:\d+ in .*", "\n".join(part.evidence)))
					obstacle = Obstacle(lines or None, part.cause, part.remedy)
					found.setdefault(_place(lines) or ((part.cause, 0),), obstacle)
				if error.parts or not replay.widen(place):
					return bool(error.parts)  # operators are refused all at once, after the trace
		return False

	is_complete = reaches_the_end(True)
	if not is_complete and (is_complete := reaches_the_end(False)) and replay.has_fixed_sizes:
		reaches_the_end(True)  # sizes are judged only once a trace has ended
	return [found[place] for place in sorted(found)], is_complete


def _place(lines: str | None) -> _Place:
	return tuple((file, int(line)) for file, line in re.findall(r"([^\s:]+):(\d+) in ", lines or ""))


class _Replay(TorchFunctionMode):
	"""Records the calls of each real run. On chosen lines, gives a trace those results that it cannot work out."""

	def __init__(self) -> None:
		super().__init__()
		self._chosen: set[_Place] = set()
		self._results: dict[tuple[_Place, Any], list[Any]] = {}
		self._counts: dict[tuple[_Place, Any], int] = {}
		self._suspects: list[_Place] = []
		"""The lines on which the last trace has read a value, or got a size from the data."""
		self.has_fixed_sizes = False
		"""Whether a trace was given something whose size is that of the example."""
		self.before_fixed_sizes: set[_Place] = set()

	def widen(self, place: _Place) -> bool:
		"""Chooses a refused line, or else the last one whose value may have led there. Returns whether there is one."""
		new = [one for one in (place, *reversed(self._suspects)) if one and one not in self._chosen][:1]
		self._chosen.update(new)
		return bool(new)

	@contextmanager
	def during_calls(self, model: nn.Module) -> Iterator[None]:
		"""Makes each call of `model` run in this mode, once a line is chosen."""

		def enter(*_: Any) -> None:
			self._counts = {}
			self.__enter__()

		def leave(*_: Any) -> None:
			self.__exit__(None, None, None)

		if not self._chosen:
			yield
			return
		self._suspects = []
		self.has_fixed_sizes = False
		with model.register_forward_pre_hook(enter), model.register_forward_hook(leave, always_call=True):
			yield

	def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
		key = place, _ = _place(source.running_line()), func
		turn = self._counts[key] = self._counts.get(key, -1) + 1
		if not any(map(is_fake, tree_leaves((args, kwargs)))):
			result = func(*args, **kwargs or {})
			if place in self._chosen:
				self._results.setdefault(key, [])[turn:] = [result]
			return result
		if not self.has_fixed_sizes:
			self.before_fixed_sizes.add(place)
		reads_values = _READS_VALUES.fullmatch(getattr(func, "__name__", ""))
		recorded = self._results.get(key)
		try:
			if not (reads_values and recorded):
				result = func(*args, **kwargs or {})
				if not (reads_values or _has_size_from_data(result)):
					return result
				if not recorded:
					self._suspects.append(place)
					return result
		except Exception:
			if not recorded:
				raise
		assert recorded
		result = recorded[min(turn, len(recorded) - 1)]
		self.has_fixed_sizes |= not isinstance(result, int | float | str)
		return result


def _has_size_from_data(result: Any) -> bool:
	return any(is_fake(leaf) and free_unbacked_symbols(leaf.shape) for leaf in tree_leaves(result))
