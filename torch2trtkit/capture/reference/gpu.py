"""Lends a model on the CPU to the GPU, for test cases that would be slow without it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...torch_compat.gpu_runs import IndexingOnTheCpu, without_cudnn
from .. import attributes
from ..model import borrowed


def has_gpu() -> bool:
	"""Returns whether PyTorch can use a GPU."""
	return torch.cuda.is_available()


@contextmanager
def on_the_gpu(model: nn.Module) -> Iterator[torch.device]:
	"""Gives the model copies of its tensors on the GPU, which it yields. Afterwards the model is as it was.

	TF32, cuDNN and fused attention are off, as their algorithms can err by more than float32's tolerance.
	"""
	device = torch.device("cuda", torch.cuda.current_device())
	with ExitStack() as stack:
		stack.callback(torch.cuda.empty_cache)  # the builder will need that memory
		stack.enter_context(borrowed(model))
		attributes.replace_tensors(model, lambda tensor: attributes.duplicate(tensor, device))
		stack.enter_context(without_cudnn())
		stack.enter_context(sdpa_kernel(SDPBackend.MATH))
		stack.enter_context(IndexingOnTheCpu())
		yield device
