"""Runs of a model in PyTorch: settings that make one a fit reference, and a tensor's count of writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import Any
from unittest import mock

import torch


def write_count(tensor: torch.Tensor) -> int:
	"""Returns a number that grows with each write into a tensor or a view of it. Inference tensors keep none: 0."""
	return 0 if tensor.is_inference() else tensor._version


@contextmanager
def ordered_ties() -> Iterator[None]:
	"""Keeps equal elements in their order in `topk`, `kthvalue` and sorts, as ONNX does. PyTorch leaves that open."""
	originals = {name: getattr(torch, name) for name in ("argsort", "kthvalue", "sort", "topk")}

	def stably(name: str, input: torch.Tensor, dim: int = -1, descending: bool = False, **options: Any) -> Any:
		return originals[name](input, dim=options.pop("axis", dim), descending=descending, **options | {"stable": True})

	def selected(name: str, input: torch.Tensor, k: int, *args: Any, **options: Any) -> Any:
		result = originals[name](input, k, *args, **options)
		given = dict(zip(("dim", "largest"), args)) | options
		dim = given.get("axis", given.get("dim", -1))
		if input.ndim and "out" not in options:
			first = 0 if name == "topk" else int(k) - 1
			for part, ordered in zip(result, stably("sort", input, dim, name == "topk" and given.get("largest", True))):
				part.copy_(ordered.narrow(dim, first, int(k) - first).reshape(part.shape))
		return result

	def replacement(name: str) -> Any:  # a function, so that it binds as a method
		return lambda *args, **options: (stably if "sort" in name else selected)(name, *args, **options)

	with ExitStack() as stack:
		for owner, name in product((torch, torch.Tensor), originals):
			stack.enter_context(mock.patch.object(owner, name, replacement(name)))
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
