"""Writes an export's outputs of state back: into the loaded module, and into the caller's arguments."""

import threading
from collections.abc import Mapping, MutableMapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..spec.signature import Signature
from .device import Cpu, Tensors
from .exchange import phantom


class State:
	"""The state of one loaded module. A call holds `lock` from reading `tensors` until it has called `write_back`."""

	def __init__(self, manifest: Manifest, signature: Signature, device: Cpu) -> None:
		inputs = {spec.name: spec for spec in manifest.space.inputs}
		self._kept = [spec for spec in manifest.state if spec.kind == "attribute"]
		self.written = {spec.input: spec.output for spec in manifest.state if spec.kind == "written"}
		self._device = device
		self._replaced = {spec: signature.keys_of(spec.input) for spec in manifest.state if spec.kind == "replaced"}
		self.outputs = {spec.output for spec in manifest.state}
		self.lock = threading.Lock()
		with device.writable():
			self._initial = {s.input: device.take(s.initial_value(inputs[s.input])) for s in self._kept}
			self.tensors = {
				name: tensor.to(device.device, device.dtype(inputs[name].torch_dtype), copy=True)
				for name, tensor in self._initial.items()
			}
			"""They stay where they are, so that CUDA graphs can read them."""

	def reset(self) -> None:
		"""Restores the values at export."""
		for name, tensor in self._initial.items():
			self.tensors[name].copy_(tensor)

	def check(self, inputs: Tensors, *, bound: bool = False) -> None:
		"""Raises for arguments that cannot be written as the model would write them."""
		for spec in self._replaced if bound else ():
			raise ExportError(
				f"the model puts a new tensor in the place of {spec.input}, so that cannot be a fixed buffer.",
				remedy="Call the module itself.",
			)
		written = self.written
		extents = {name: _extent(tensor) for name, tensor in inputs.items() if written}
		for first, second in combinations(extents, 2):
			if (first in written or second in written) and np.shares_memory(extents[first], extents[second]):
				raise ExportError(
					f"{first} and {second} share memory, and the model writes into one of them.",
					remedy="Pass a clone() for one: the export computes as if they were apart.",
				)

	def write_back(
		self, inputs: Tensors, outputs: Tensors, arguments: MutableMapping[str, Any], as_numpy: bool
	) -> None:
		"""Does to the state and to the call's `arguments` what the model would have done."""
		for spec in self._kept:
			self.tensors[spec.input].copy_(outputs[spec.output])
		for name, output in self.written.items():
			inputs[name].copy_(outputs[output])
		for spec, keys in self._replaced.items():
			new = {spec.input: outputs[spec.output].to(inputs[spec.input].device)}
			_with_item(arguments, keys, self._device.give(new, as_numpy)[spec.input])


def _with_item(holder: Any, keys: Sequence[Any], value: Any) -> Any:
	"""`holder` with `value` under `keys`: itself, unless it is a tuple."""
	if not keys:
		return value
	key = keys[0]
	indexed = isinstance(holder, Mapping | list | tuple)
	old = holder[key] if indexed else getattr(holder, key)
	if (new := _with_item(old, keys[1:], value)) is old:
		return holder
	if isinstance(holder, tuple):
		return getattr(type(holder), "_make", tuple)([*holder[:key], new, *holder[key + 1 :]])
	if indexed:
		holder[key] = new
	else:
		object.__setattr__(holder, key, new)
	return holder


def _extent(tensor: Any) -> np.ndarray:
	"""The bytes of a tensor. Views such as the keys and the values of one cache interleave, and share none."""
	size = tensor.dtype.itemsize
	return phantom(tensor.data_ptr(), tensor.shape, f"V{size}", tuple(step * size for step in tensor.stride()))
