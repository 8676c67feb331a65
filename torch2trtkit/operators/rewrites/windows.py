"""Windows that are sums of cosines. torch's translation of Hamming's has other weights than torch."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .rules import RULES, Context, Size, aten

WINDOWS = {"hann": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08)}


def cosine_window(
	name: str, length: Size, periodic: bool = True, alpha: Any = None, beta: Any = None, **options: Any
) -> Tensor:
	"""Computes the Hann, Hamming or Blackman window for a length that may be symbolic."""
	weights = [own if given is None else given for own, given in zip(WINDOWS[name], (alpha, beta, None))]
	dtype = options.get("dtype") or torch.get_default_dtype()
	step = torch.arange(length, device=options.get("device"))
	angle: Any = step.to(dtype) / torch.sym_max(length if periodic else length - 1, 1) * (2 * math.pi)
	window = sum(weight * (-1) ** n * torch.cos(angle * n) for n, weight in enumerate(weights))
	return torch.where(torch.full_like(step, length) == 1, 1, window)


def _rule(name: str, context: Context, /, *args: Any, **options: Any) -> Tensor:
	return cosine_window(name, *args, **options)


for _name in WINDOWS:
	_packet = getattr(aten, f"{_name}_window")
	RULES |= {getattr(_packet, form): partial(_rule, _name) for form in _packet.overloads() if "out" not in form}
