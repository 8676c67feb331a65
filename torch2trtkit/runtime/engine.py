"""An export as a module on TensorRT."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..artifact.file_kinds import head_of
from ..artifact.files import Files, PathLike
from ..artifact.manifest import Manifest
from ..backend import cuda
from ..backend.library import CLASSIC, REBUILD, RTX, Environment, load, require_runnable
from ..backend.options import plugin_paths
from ..backend.plan import Plan
from ..backend.plan_header import read_header, read_plan
from ..errors import ExportError
from ..spec import targets
from .bare_plan import is_bare, manifest_of
from .device import Gpu, Tensors
from .integers import can_overflow, narrowed_inputs, require_int32, require_no_overflow
from .launcher import Launcher, Plans
from .layer import open_gpu
from .module import ExportedModule, OnLimit, dtypes_of
from .pool import Pool

_COPY_BUDGET = 512 * 2**20
"""TensorRT 8 gives a profile to one context only, so there each graph needs its own copy of the engine. Those of all
launchers together may take this many bytes."""
_AHEAD = 2
"""While `map` waits for a batch's download, the next batch runs and the one after it is uploaded."""


def open_engine(
	path: Path, device: object, max_graphs: int, max_concurrency: int, on_limit: OnLimit, plugins: Sequence[PathLike]
) -> tuple[EngineModule, Manifest]:
	"""Loads an engine as a module that is called with the graph's own signature. See `load_engine`."""
	for name, value, least in (("max_graphs", max_graphs, 0), ("max_concurrency", max_concurrency, 1)):
		if not isinstance(value, int) or value < least:
			raise ExportError(f"`{name}` is {value!r}, but must be a whole number, {least} or more.")
	gpu = open_gpu(device)
	files = Files(path, has_engine=True)
	stored = None if is_bare(files) else _sound_manifest(files)
	built = stored.built_with if stored else _environment_for(files.main, gpu.index)
	assert built is not None
	blob = read_plan(files.main)
	if stored:
		require_runnable(built, blob, str(files.main), gpu.index)
	elif problem := built.conflict(built) or load(built.package).rejection(blob, built):
		raise ExportError(f"{files.main} cannot run here: {problem}.", f"here: {built}", remedy=REBUILD)
	if stored and stored.status != "verified":
		warnings.warn(f"{files.main} has never been run; verify_engine checks it on this GPU.", stacklevel=3)

	load(built.package).load_plugins(plugin_paths(plugins))
	open_plan = partial(_activating, gpu, Plan, blob, built, str(files.main), gpu.index)
	plan = open_plan()
	manifest = stored or manifest_of(plan, built)
	if targets.find(built.target).shared_profiles or not manifest.space.axes:
		plans = Plans(lambda: plan, lambda: True)
	else:
		copies = _COPY_BUDGET // len(blob)
		plans = Plans(open_plan, partial(threading.Semaphore(copies).acquire, blocking=False))
		max_concurrency = min(max_concurrency, 1 + copies)
	settings = (plans, gpu, dtypes_of(manifest, gpu), max_graphs, manifest.capturable, manifest.truncated)

	def launcher(own: Plan | None = None) -> Launcher:
		return _activating(gpu, Launcher, own or plans.get(), *settings)

	pool = gpu.call(Pool, launcher(plan), launcher, 1 if manifest.state else max_concurrency)
	exact = _exact_engine(files, manifest, gpu) if on_limit == "exact" and manifest.truncated else None
	if exact and manifest.report.proves_only_exact_engine:
		return EngineModule(manifest, exact(), on_limit), manifest
	return EngineModule(manifest, pool, on_limit, exact), manifest


def _sound_manifest(files: Files) -> Manifest:
	manifest = Manifest.read(files)
	manifest.check(files, "engine")
	for first in manifest.report.failures:
		raise manifest.report.error(
			f"{files.main} failed its verification.",
			f"{first.output} on {first.case}: {first.detail}",
			remedy="Export again. To accept the difference, run verify_engine with a larger `tolerance`.",
		)
	return manifest


def _environment_for(path: Path, index: int) -> Environment:
	"""This machine, with the kind of TensorRT that wrote the plan. That TensorRT alone decides whether it loads."""
	head_of(path, "an engine")
	if (header := read_header(path)) is None:
		raise ExportError(f"{path} is not a TensorRT engine.", remedy="`torch2trtkit inspect` says what it is.")
	return load(RTX if header.rtx else CLASSIC).environment(index)


def _activating(gpu: Gpu, make: Callable[..., Any], *args: Any) -> Any:
	def activated() -> Any:
		cuda.activate(gpu.index)
		return make(*args)

	return gpu.call(activated)


def _exact_engine(files: Files, manifest: Manifest, gpu: Gpu) -> Callable[[], Pool] | None:
	"""Reads the plan whose NMS has no limits, and returns a function that puts it on the GPU at its first call."""
	if not files.exact.exists():
		warnings.warn(f"{files.exact} is missing, so a call on which NMS hits a limit will raise.", stacklevel=4)
		return None
	manifest.check(files, "exact")
	assert manifest.built_with is not None
	open_plan = partial(Plan, files.exact.read_bytes(), manifest.built_with, str(files.exact), gpu.index)
	settings = (Plans(open_plan, lambda: False), gpu, dtypes_of(manifest, gpu), 0, False)
	lock = threading.Lock()

	@cache
	def loaded() -> Pool:
		with gpu.exclusive():  # loading may spoil another thread's capture
			launcher = _activating(gpu, lambda: Launcher(open_plan(), *settings))
		return Pool(launcher, lambda: launcher, 1)

	def once() -> Pool:
		with lock:
			return loaded()

	return once


class EngineModule(ExportedModule):
	"""A loaded export that runs on its TensorRT engine."""

	def __init__(
		self, manifest: Manifest, pool: Pool, on_limit: OnLimit, exact: Callable[[], Pool] | None = None
	) -> None:
		super().__init__(manifest, on_limit, pool.first.gpu, exact and partial(self._run_exactly, exact))
		self._pool = pool
		self._launcher = pool.first
		self._gpu = pool.first.gpu
		narrowed = narrowed_inputs(manifest)
		state = self._state.tensors if self._state else {}
		require_int32(state, [name for name in narrowed if name in state])
		self._narrowed = [name for name in narrowed if name not in state]
		self._can_overflow = can_overflow(manifest)
		self.ahead = 0 if self._state or self._signature.caches else _AHEAD

	def forward(self, /, *args: Any, **kwargs: Any) -> Any:
		"""Runs the engine on the model's arguments. A call just like an earlier one is not checked again."""
		if not self.ahead:
			return self._call(self._signature.bind(args, kwargs))
		call = (len(args), *kwargs, *map(self._gpu.identity, (*args, *kwargs.values())))
		outputs = self._pool.repeat(call)
		as_numpy = False
		if outputs is None:
			inputs = self._inputs(self._signature.bind(args, kwargs))
			as_numpy = inputs.as_numpy
			outputs = self._start(inputs, None if ... in call else call)()
		elif self._narrowed:  # after the launch, so that the GPU does not wait for Python
			require_int32(self._inputs(self._signature.bind(args, kwargs)), self._narrowed)
		outputs = self._exactly(self._unwrapped(outputs), lambda: self._inputs(self._signature.bind(args, kwargs)))
		return self._finish(outputs, as_numpy)

	def _start(
		self, inputs: Tensors, call: Hashable = None, *, overlap: bool = False, kept: Tensors | None = None
	) -> Callable[[], Tensors]:
		require_int32(inputs, self._narrowed)
		return self._gpu.call(self._pool.start, inputs, self._profile, call, overlap, kept)

	def _run(self, inputs: Tensors) -> Tensors:
		return self._unwrapped(self._start(inputs)())

	def _run_exactly(self, exact: Callable[[], Pool], inputs: Tensors) -> Tensors:
		return self._unwrapped(self._gpu.call(exact().start, inputs, self._profile, None, False)())

	def begin(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
		"""Starts a call with these arguments by name, and returns a function that waits for its result."""
		if not self.ahead:
			return super().begin(arguments)
		kept: Tensors = {}
		inputs = self._inputs(arguments)
		as_numpy = inputs.as_numpy
		outputs = self._start(inputs, overlap=True, kept=kept if self._exact else None)
		return lambda: self._finish(self._exactly(self._unwrapped(outputs()), lambda: kept), as_numpy)

	def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
		run = self._gpu.call(self._launcher.bind, inputs, self._profile(inputs))

		def checked() -> Tensors:
			outputs = run()
			require_int32(inputs, self._narrowed)
			return self._unwrapped(outputs)

		return checked if self._narrowed or self._can_overflow else run

	def _unwrapped(self, outputs: Tensors) -> Tensors:
		"""The outputs, unless an integer on the way to them wrapped around."""
		if self._can_overflow:
			require_no_overflow(outputs)
		return outputs

	def _after_the_last_run(self, action: Callable[[], None]) -> None:
		self._gpu.call(self._launcher.in_order, action)
