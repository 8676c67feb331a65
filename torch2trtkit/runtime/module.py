"""What the modules on TensorRT and on ONNX Runtime share: the model's way of being called."""

import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, Literal, get_args

import numpy as np

from ..artifact.manifest import Manifest
from ..errors import ExportError, summarize
from ..inputs.readings import batch_reader
from ..spec import nesting
from ..spec.limits import any_hit
from ..spec.signature import Signature
from .batches import results_in_order
from .device import Cpu, Run, Tensors
from .layer import Module
from .state import State

OnLimit = Literal["exact", "raise", "warn", "ignore"]


class Inputs(Tensors):
	"""The tensors of one call."""

	as_numpy = False
	"""Whether the caller gave only NumPy's arrays, and so gets such arrays back."""


class ExportedModule(Module, ABC):
	"""A loaded export, which takes the model's arguments and returns the same structure.

	The results are on the CPU if every input is there, and else on the GPU.
	"""

	ahead = 0
	"""How many later batches `map` starts before it gives a result."""

	def __init__(self, manifest: Manifest, on_limit: OnLimit, device: Cpu, exact: Run | None = None) -> None:
		"""`exact` runs the form whose NMS has no limits. With none, "exact" raises as "raise" does."""
		super().__init__()
		if on_limit not in get_args(OnLimit):
			raise ExportError(f"`on_limit` is {on_limit!r}, but must be one of {get_args(OnLimit)}.")
		self._on_limit = on_limit
		self._limits = {spec.limit: spec for spec in manifest.report.nms if spec.limit and on_limit != "ignore"}
		self._exact = exact
		self._finished = manifest.limits if exact else {}
		self._signature = Signature(**manifest.signature)
		self._result = manifest.result
		self._space = manifest.engine_space
		self._device = device
		self.stack = device.stack
		self._dtypes = dtypes_of(manifest, device)
		self._state = State(manifest, self._signature, device) if manifest.state else None
		self._written = self._state.written if self._state else ()
		self.eval()

	def forward(self, /, *args: Any, **kwargs: Any) -> Any:
		"""Runs the export on the model's arguments, and updates the state if it has any."""
		return self._call(self._signature.bind(args, kwargs))

	def map(self, batches: Iterable[Any]) -> Iterator[Any]:
		"""Yields the result of a call on each batch, in order. An engine overlaps their uploads, runs and downloads.

		A batch is a tensor, a tuple or list of arguments, or a dict of keyword arguments. Labels are dropped.
		"""
		read = batch_reader(self._signature, self._space.inputs)
		return results_in_order(lambda batch: self.begin(read(batch)), batches, self.ahead)

	def begin(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
		"""Starts a call with these arguments by name, and returns a function that waits for its result."""
		result = self._call(dict(arguments))
		return lambda: result

	def _call(self, arguments: dict[str, Any]) -> Any:
		inputs = self._inputs(arguments)
		if (state := self._state) is None:
			outputs = self._exactly(self._run(inputs), lambda: inputs)
		else:
			state.check(inputs)
			with state.lock:
				given = inputs | state.tensors
				outputs = self._exactly(self._run(given), lambda: given)
				state.write_back(inputs, outputs, arguments, inputs.as_numpy)
			outputs = {name: tensor for name, tensor in outputs.items() if name not in state.outputs}
		if all(tensor.is_cpu for tensor in inputs.values()):
			outputs = {name: tensor.cpu() for name, tensor in outputs.items()}
		self._signature.update_caches(arguments, outputs)
		return self._finish(outputs, inputs.as_numpy, arguments)

	def bind(self, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
		"""Returns a function with no arguments that runs on whatever these tensors then hold, and copies nothing.

		Each call overwrites the tensors that the one before it returned.
		"""
		for name in self._signature.caches:
			raise ExportError(f"{name} grows, so it cannot be a fixed buffer.", remedy="Call the module itself.")
		inputs = self._inputs(self._signature.bind(args, kwargs), in_place=self._dtypes)
		if (state := self._state) is None:
			run = self._bind_exactly(inputs)
			return lambda: self._finish(run(), inputs.as_numpy)
		state.check(inputs, bound=True)
		with state.lock:
			run = self._bind_exactly(inputs | state.tensors)

		def step() -> Any:
			with state.lock:
				outputs = run()
				state.write_back(inputs, outputs, {}, inputs.as_numpy)
			return self._finish(outputs, inputs.as_numpy)

		return step

	def _exactly(self, outputs: Tensors, inputs: Callable[[], Tensors]) -> Tensors:
		"""The outputs of a run, or those of the exact form on its `inputs` if it hit a limit."""
		if self._exact is None:
			return outputs
		if any_hit(self._finished, outputs):
			exact = self._exact(inputs())
			outputs = {name: exact[name].to(tensor.device) for name, tensor in outputs.items()}
			self._report_limits(outputs)  # which only more detections than the plugin holds can hit
		return outputs

	def _bind_exactly(self, inputs: Tensors) -> Callable[[], Tensors]:
		run = self._bind(inputs)

		def finished() -> Tensors:
			outputs = run()
			exact = self._exactly(outputs, lambda: inputs)
			return outputs if exact is outputs else self._overwrite(outputs, exact)

		return finished if self._exact else run

	def reset_state(self) -> None:
		"""Restores the tensors that the model carries between calls to their values at export."""
		if self._state is not None:
			with self._state.lock:
				self._after_the_last_run(self._state.reset)

	def _after_the_last_run(self, action: Callable[[], None]) -> None:
		"""Does `action` in order with the runs before and after it."""
		action()

	def _inputs(self, arguments: Mapping[str, Any], in_place: Container[str] = ()) -> Inputs:
		"""Those that are `in_place`, or that the model writes, share the caller's memory."""
		given = self._signature.flatten(arguments, arrays=True)
		inputs = Inputs()
		for name, value in given.items():
			tensor = self.take(name, value)
			wanted = self._dtypes[name]
			if isinstance(value, np.ndarray):
				if str(wanted) == "torch.bfloat16" and value.dtype == np.float32:  # NumPy has none
					tensor = tensor.to(wanted)
				if name in in_place or name in self._written:
					_require_shared(name, value, tensor)
			if tensor.dtype != wanted:
				how = (
					f"astype('{str(wanted).removeprefix('torch.')}')"
					if not nesting.is_tensor(value)
					else f"to({wanted})"
				)
				raise ExportError(
					f"{name} is {tensor.dtype}, but the export takes {wanted}.",
					remedy=f"Convert it with .{how}, or export again with such an example.",
				)
			inputs[name] = tensor
		inputs.as_numpy = all(isinstance(value, np.ndarray) for value in given.values())
		return inputs

	def take(self, name: str, value: Any) -> Any:
		"""Returns a caller's array as a tensor that this module works on. `name` is for the error."""
		try:
			return self._device.take(value)
		except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
			raise ExportError(f"{name} is a {type(value).__name__} that cannot be read.", summarize(error)) from error

	def _finish(self, outputs: Tensors, as_numpy: bool, arguments: Mapping[str, Any] | None = None) -> Any:
		result = nesting.restore(self._result, self._device.give(outputs, as_numpy), arguments)
		if self._exact is None:
			self._report_limits(outputs)  # last, as this waits for the GPU
		return result

	def _report_limits(self, outputs: Tensors) -> None:
		for name, spec in self._limits.items():
			if problem := spec.limit_hit(outputs[name].tolist()):
				report_limit(self._on_limit, problem, spec.line)

	def _overwrite(self, outputs: Tensors, new: Tensors) -> Tensors:
		"""Writes `new` into the tensors of `outputs`, or in their place where shapes differ. Returns `outputs`."""
		with self._device.writable():
			for name, tensor in new.items():
				fits = name in outputs and outputs[name].shape == tensor.shape
				outputs[name] = outputs[name].copy_(tensor) if fits else tensor.clone()
		return outputs

	def _profile(self, inputs: Tensors) -> int:
		"""The profile to run these inputs in. Raises if there is none."""
		shapes = {name: tensor.shape for name, tensor in inputs.items()}
		return self._space.locate(shapes, "Reshape the input, or export again with `dynamic_axes` that cover it.")[0]

	@abstractmethod
	def _run(self, inputs: Tensors) -> Tensors:
		"""New tensors of the model's dtypes."""

	@abstractmethod
	def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
		"""A run on `inputs` that returns the same tensors each time."""

	def extra_repr(self) -> str:
		"""Describes the inputs and their ranges when the module is printed."""
		return "\n".join(self._space.summary())


def dtypes_of(manifest: Manifest, device: Cpu) -> dict[str, Any]:
	"""Returns the dtype that the model has for each input and output."""
	return {spec.name: device.dtype(spec.torch_dtype) for spec in (*manifest.space.inputs, *manifest.outputs)}


def _require_shared(name: str, array: np.ndarray, tensor: Any) -> None:
	if array.size and not (array.flags.writeable and tensor.data_ptr() == array.ctypes.data):
		raise ExportError(
			f"{name} is written or bound, and this array is read-only, reversed, or stands for bfloat16.",
			remedy="Pass a copy() of it, or a tensor.",
		)


def report_limit(on_limit: OnLimit, problem: str, line: str | None) -> None:
	"""Raises or warns that NMS hit a limit."""
	what = f"NMS hit a limit, so its detections may not be PyTorch's: {problem}."
	if on_limit == "raise":
		raise ExportError(what, line, remedy='Export again with that change, or load with on_limit="exact" or "warn".')
	if on_limit == "exact":
		remedy = 'Export again and keep all the files, which finishes such a call, or load with on_limit="warn".'
		raise ExportError(what, line, "This export has no exact form at hand.", remedy=remedy)
	modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
	inside = takewhile(lambda name: name.startswith(("torch2trtkit.", "torch.nn.modules.module")), modules)
	warnings.warn(what, RuntimeWarning, stacklevel=1 + len(list(inside)))
