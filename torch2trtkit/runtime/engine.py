"""An export as an nn.Module on TensorRT."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ..artifact.files import Files, PathLike
from ..artifact.manifest import Manifest
from ..backend import cuda
from ..backend.library import load, require_runnable
from ..backend.options import plugin_paths
from ..backend.plan import Plan
from ..errors import ExportError
from ..spec import targets
from ..spec.nesting import CONSTANTS
from .capture_gate import device_synchronization_held
from .integers import can_overflow, narrowed_inputs, require_int32, require_no_overflow
from .launcher import Launcher, Plans
from .module import ExportedModule, OnLimit, Tensors, dtypes_of
from .pool import Pool
from .run_queue import on_gpu

_COPY_BUDGET = 512 * 2**20
"""TensorRT 8 gives a profile to one context only, so there each graph needs its own copy of the engine. Those of all
launchers together may take this many bytes."""
_AHEAD = 2
"""While `map` waits for a batch's download, the next batch runs and the one after it is uploaded."""


def open_engine(
	path: Path,
	device: torch.device | str | int | None,
	max_graphs: int,
	max_concurrency: int,
	on_limit: OnLimit,
	plugins: Sequence[PathLike],
) -> tuple[EngineModule, Manifest]:
	"""Loads an engine as a module that is called with the graph's own signature. See `load_engine`."""
	for name, value, least in (("max_graphs", max_graphs, 0), ("max_concurrency", max_concurrency, 1)):
		if not isinstance(value, int) or value < least:
			raise ExportError(f"`{name}` is {value!r}, but must be a whole number, {least} or more.")
	gpu = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
	if gpu.type != "cuda":
		raise ExportError(f"an engine cannot run on {gpu}.", remedy="Use load_onnx for the CPU.")
	index = gpu.index if gpu.index is not None else torch.cuda.current_device() if torch.cuda.is_available() else 0

	files = Files(path, has_engine=True)
	manifest = Manifest.read(files)
	manifest.check(files, "engine")
	if manifest.report.failures:
		first = manifest.report.failures[0]
		raise manifest.report.error(
			f"{files.main} failed its verification.",
			f"{first.output} on {first.case}: {first.detail}",
			remedy="Export again. To accept the difference, run verify_engine with a larger `tolerance`.",
		)
	assert manifest.built_with is not None
	blob = files.main.read_bytes()
	require_runnable(manifest.built_with, blob, str(files.main), index)
	if not torch.cuda.is_available():
		raise ExportError(f"torch {torch.__version__} cannot use the GPU.", remedy="Install a CUDA build of torch.")
	if manifest.status != "verified":
		warnings.warn(f"{files.main} has never been run; verify_engine checks it on this GPU.", stacklevel=3)

	load(manifest.built_with.package).load_plugins(plugin_paths(plugins))
	open_plan = partial(Plan, blob, manifest.built_with, str(files.main), index)
	with torch.cuda.device(index):
		cuda.activate(index)
		plan = open_plan()
		if targets.find(manifest.built_with.target).shared_profiles or not manifest.space.axes:
			plans = Plans(lambda: plan, lambda: True)
		else:
			copies = _COPY_BUDGET // len(blob)
			plans = Plans(open_plan, partial(threading.Semaphore(copies).acquire, blocking=False))
			max_concurrency = min(max_concurrency, 1 + copies)
		settings = (
			plans,
			torch.device("cuda", index),
			dtypes_of(manifest),
			max_graphs,
			manifest.capturable,
			manifest.truncated,
		)

		def another() -> Launcher:
			cuda.activate(index)
			return Launcher(plans.get(), *settings)

		pool = Pool(Launcher(plan, *settings), another, 1 if manifest.state else max_concurrency)
	exact = _exact_engine(files, manifest, index) if on_limit == "exact" and manifest.truncated else None
	if exact and manifest.report.proves_only_exact_engine:
		return EngineModule(manifest, exact(), on_limit), manifest
	return EngineModule(manifest, pool, on_limit, exact), manifest


def _exact_engine(files: Files, manifest: Manifest, index: int) -> Callable[[], Pool] | None:
	"""Reads the plan whose NMS has no limits, and returns a function that puts it on the GPU at its first call."""
	if not files.exact.exists():
		warnings.warn(f"{files.exact} is missing, so a call on which NMS hits a limit will raise.", stacklevel=4)
		return None
	manifest.check(files, "exact")
	assert manifest.built_with is not None
	open_plan = partial(Plan, files.exact.read_bytes(), manifest.built_with, str(files.exact), index)
	settings = (Plans(open_plan, lambda: False), torch.device("cuda", index), dtypes_of(manifest), 0, False)
	lock = threading.Lock()

	@cache
	def loaded() -> Pool:
		with torch.cuda.device(index), device_synchronization_held():  # loading may spoil another thread's capture
			cuda.activate(index)
			launcher = Launcher(open_plan(), *settings)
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
		super().__init__(manifest, on_limit, pool.first.device, exact and partial(self._run_exactly, exact))
		self._pool = pool
		self._launcher = pool.first
		narrowed = narrowed_inputs(manifest)
		state = self._state.tensors if self._state else {}
		require_int32(state, [name for name in narrowed if name in state])
		self._narrowed = [name for name in narrowed if name not in state]
		self._can_overflow = can_overflow(manifest)
		self.ahead = 0 if self._state or self._signature.caches else _AHEAD

	def forward(self, /, *args: Any, **kwargs: Any) -> Any:
		"""Runs the engine on the model's arguments. A call just like an earlier one is not checked again."""
		if not self.ahead:
			return self._call(self._signature.bind(args, kwargs), depth=7)
		call = (len(args), *kwargs, *[_identity(value) for value in (*args, *kwargs.values())])
		outputs = self._pool.repeat(call)
		if outputs is None:
			inputs = self._inputs(self._signature.bind(args, kwargs))
			outputs = self._start(inputs, None if ... in call else call)()
		elif self._narrowed:  # after the launch, so that the GPU does not wait for Python
			require_int32(self._inputs(self._signature.bind(args, kwargs)), self._narrowed)
		outputs = self._exactly(self._unwrapped(outputs), lambda: self._inputs(self._signature.bind(args, kwargs)))
		return self._finish(outputs, depth=6)

	def _start(
		self, inputs: Tensors, call: Hashable = None, *, overlap: bool = False, kept: Tensors | None = None
	) -> Callable[[], Tensors]:
		require_int32(inputs, self._narrowed)
		return on_gpu(self._launcher.device, self._pool.start, inputs, self._profile, call, overlap, kept)

	def _run(self, inputs: Tensors) -> Tensors:
		return self._unwrapped(self._start(inputs)())

	def _run_exactly(self, exact: Callable[[], Pool], inputs: Tensors) -> Tensors:
		return self._unwrapped(on_gpu(self._launcher.device, exact().start, inputs, self._profile, None, False)())

	def begin(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
		"""Starts a call with these arguments by name, and returns a function that waits for its result."""
		if not self.ahead:
			return super().begin(arguments)
		kept: Tensors = {}
		outputs = self._start(self._inputs(arguments), overlap=True, kept=kept if self._exact else None)
		return lambda: self._finish(self._exactly(self._unwrapped(outputs()), lambda: kept), depth=5)

	def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
		run = on_gpu(self._launcher.device, self._launcher.bind, inputs, self._profile(inputs))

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
		on_gpu(self._launcher.device, self._launcher.in_order, action)


def _identity(value: Any) -> Hashable:
	"""All that the checks and a graph know of an argument, or `...` if it is no plain tensor or constant."""
	if type(value) is torch.Tensor:
		return value.data_ptr(), value.shape, value.stride(), value.dtype, value.is_neg(), value.is_cuda
	return value if type(value) in CONSTANTS else ...
