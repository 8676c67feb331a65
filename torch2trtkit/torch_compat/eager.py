"""Runs of a model in PyTorch: settings that make one a fit reference, and a tensor's count of writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

import torch


def write_count(tensor: torch.Tensor) -> int:
	"""Returns a number that grows with each write into a tensor or a view of it. Inference tensors keep none: 0."""
	return 0 if tensor.is_inference() else tensor._version


@contextmanager
def ordered_ties() -> Iterator[None]:
	"""Makes `topk` take the first of equal elements, as ONNX does. PyTorch leaves open which it takes."""
	original = torch.topk

	def topk(input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **out: Any) -> Any:
		result = original(input, k, dim, largest, sorted, **out)
		if input.ndim and not out:
			for part, ordered in zip(result, input.sort(dim=dim, descending=largest, stable=True)):
				part.copy_(ordered.narrow(dim, 0, int(k)))
		return result

	with mock.patch.object(torch, "topk", topk), mock.patch.object(torch.Tensor, "topk", topk):
		yield


@contextmanager
def full_precision() -> Iterator[None]:
	"""Turns off TF32 and autocast, which would put their own rounding into the reference."""
	backends: Any = torch.backends
	switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
	switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
	with ExitStack() as stack:
		# torch's older switches keep the newer ones in step, but not the reverse, and raise once the two disagree.
		with suppress(RuntimeError):
			if backends.cudnn.allow_tf32:
				stack.callback(setattr, backends.cudnn, "allow_tf32", True)
				backends.cudnn.allow_tf32 = False
		with suppress(RuntimeError):
			if (precision := torch.get_float32_matmul_precision()) != "highest":
				stack.callback(torch.set_float32_matmul_precision, precision)
				torch.set_float32_matmul_precision("highest")
		for switch in switches:
			if switch.fp32_precision in ("tf32", "bf16"):
				stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
				switch.fp32_precision = "ieee"
		for device in ("cpu", "cuda"):
			if torch.is_autocast_enabled(device):
				stack.enter_context(torch.autocast(device, enabled=False))
		yield
