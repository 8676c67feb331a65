"""Lets the calls of several threads to one engine overlap."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import ExportError
from .device import Tensors
from .launcher import Launcher, Locate

_RECENT = 16
"""A stream counts as shared for this many calls after another thread's call on it."""


@dataclass
class _Member:
	launcher: Launcher
	streams: Any
	"""From `Gpu.transfers`."""
	thread: int | None = None
	caller: int | None = None
	"""The handle of the stream that was current at its last call."""
	last_call: int = 0


class Pool:
	"""Up to `size` launchers of one engine. A thread keeps the one that it has until another thread needs it."""

	def __init__(self, first: Launcher, another: Callable[[], Launcher], size: int) -> None:
		self.first = first
		self._another = another
		self._size = size
		self._gpu = first.gpu
		self._members = [_Member(first, self._gpu.transfers())]
		self._lock = threading.Lock()
		self._calls = 0

	def repeat(self, call: Hashable) -> Tensors | None:
		"""Does `Launcher.repeat` on this thread's launcher, if it has one and a stream to itself."""
		member = self._own()
		if member is None or (len(self._members) > 1 and self._shares_stream(member)):
			return None
		outputs = member.launcher.repeat(call)
		if outputs is not None:
			member.last_call = self._calls = self._calls + 1
		return outputs

	def start(
		self, inputs: Tensors, locate: Locate, call: Hashable, overlap: bool, kept: Tensors | None = None
	) -> Callable[[], Tensors]:
		"""Starts a run, and returns a function that gives its outputs: on the CPU, if every input is there.

		The device must be current. See `Launcher.run` for `locate` and `call`, and `SideStreams.start` for `overlap`.
		`kept` gets copies of the inputs on the GPU, as the caller may overwrite its own before it takes the outputs.
		"""
		member = self._own() or self._assign()
		member.caller = self._gpu.current_handle()
		member.last_call = self._calls = self._calls + 1
		run = partial(member.launcher.run, locate=locate)
		on_host = [name for name, tensor in inputs.items() if member.streams.on_host(tensor)]
		if kept is not None:
			kept.update({name: tensor.clone() for name, tensor in inputs.items() if name not in on_host})
			run = partial(_keeping, run, kept, on_host)
		if len(on_host) == len(inputs):
			return member.streams.start(run, inputs, overlap=overlap)
		if on_host:
			inputs = inputs | {name: member.streams.upload(inputs[name]) for name in on_host}
		if self._gpu.waits or self._shares_stream(member):
			outputs = member.streams.run(run, inputs)
		else:
			outputs = run(inputs, call=None if on_host else call)
		return lambda: outputs

	def _own(self) -> _Member | None:
		thread = threading.get_ident()
		for member in self._members:
			if member.thread == thread:
				return member
		return None

	def _shares_stream(self, member: _Member) -> bool:
		since = self._calls - _RECENT
		return any(m is not member and m.caller == member.caller and m.last_call > since for m in self._members)

	def _assign(self) -> _Member:
		"""Gives this thread an idle launcher, else a new one, else the one that was called longest ago."""
		with self._lock:
			members = sorted(self._members, key=lambda member: member.last_call)
			idle = (member for member in members if member.thread is None or member.launcher.is_idle())
			member = next(idle, None) or self._grow() or members[0]
			member.thread = threading.get_ident()
			return member

	def _grow(self) -> _Member | None:
		if len(self._members) == self._size:
			return None
		try:
			with self._gpu.exclusive():  # loading an engine may spoil another launcher's capture
				member = _Member(self._another(), self._gpu.transfers())
		except (ExportError, self._gpu.out_of_memory):
			self._size = len(self._members)
			return None
		self._members.append(member)
		return member


def _keeping(
	run: Callable[..., Tensors], kept: Tensors, names: Sequence[str], inputs: Tensors, **more: Hashable
) -> Tensors:
	kept.update({name: inputs[name] for name in names})
	return run(inputs, **more)
