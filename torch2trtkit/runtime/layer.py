"""Puts the layer for torch on the runtime where there is a torch."""

import re
from typing import TYPE_CHECKING, Any

from ..errors import ExportError
from .device import Cpu, Gpu

try:
	import torch
except ImportError:
	HAS_TORCH = False
else:
	from . import with_torch

	HAS_TORCH = True

if TYPE_CHECKING or HAS_TORCH:
	from torch.nn import Module as Module
else:

	class Module:
		"""What a loaded export needs of nn.Module."""

		def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
			return self.forward(*args, **kwargs)

		def eval(self) -> Any:
			"""Returns the module, which has no other mode."""
			return self


def open_cpu() -> Cpu:
	"""Returns the device for ONNX Runtime."""
	return with_torch.TorchCpu() if HAS_TORCH else Cpu()


def open_gpu(device: object) -> Gpu:
	"""Returns the GPU that `load_engine`'s `device` names. A torch that cannot use it is left out."""
	name = "cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else str(device)
	if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
		raise ExportError(f"an engine cannot run on {name}.", remedy='Name a GPU, as "cuda:0", or use load_onnx.')
	if HAS_TORCH and torch.cuda.is_available():
		return with_torch.TorchGpu(torch.device("cuda", int(match[1] or torch.cuda.current_device())))
	return Gpu(int(match[1] or 0))
