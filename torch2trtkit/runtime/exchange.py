"""The two protocols by which libraries share GPU memory: DLPack and the CUDA array interface.

NumPy does the work on shapes, strides and lifetimes. It is given a phantom: an ndarray at a GPU's address, which must
never be read.
"""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..backend import cuda

CPU = 1
CUDA = 2
"""DLPack's kinds of device."""
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
	("PyCapsule_GetPointer", ctypes.pythonapi)
)


def phantom(address: int, shape: Sequence[int], dtype: Any, strides: Any, owner: object = None) -> np.ndarray:
	"""Returns an array at `address` that keeps `owner` alive. Its `strides` are in bytes, or None."""
	interface = {"data": (address or 1, False), "shape": tuple(shape), "typestr": np.dtype(dtype).str}
	return np.asarray(SimpleNamespace(__array_interface__=interface | {"strides": strides, "version": 3}, owner=owner))


def relabelled(capsule: Any, kind: int, index: int) -> Any:
	"""Sets the device of a DLPack capsule, which follows the pointer to the data."""
	device = _contents(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
	(ctypes.c_int32 * 2).from_address(device)[:] = [kind, index]
	return capsule


def phantom_of(value: Any, stream: int) -> np.ndarray:
	"""Returns a phantom of another library's GPU array, whose contents are ready for work on `stream`."""
	if interface := getattr(value, "__cuda_array_interface__", None):
		if interface.get("stream"):
			cuda.synchronize(interface["stream"])
		return phantom(interface["data"][0], interface["shape"], interface["typestr"], interface.get("strides"), value)
	if value.__dlpack_device__()[0] != CUDA:
		raise TypeError("It is not on an NVIDIA GPU.")
	capsule = relabelled(value.__dlpack__(stream=stream), CPU, 0)
	return np.from_dlpack(type("Source", (), {"__dlpack__": lambda self, **options: capsule})())
