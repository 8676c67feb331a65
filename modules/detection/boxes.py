"""Box arithmetic that the detectors share."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder


def decode(coder: Any, deltas: Tensor, anchors: Tensor) -> Tensor:
	"""Applies `deltas` to `anchors` with the model's own box coder, for any number of leading axes."""
	method = coder.decode_single if isinstance(coder, BoxCoder) else coder.decode
	return method(deltas.reshape(-1, 4), anchors.reshape(-1, 4)).view(-1, *deltas.shape[1:])


def shorter_side(boxes: Tensor) -> Tensor:
	"""Returns the smaller of the width and the height of `boxes` [..., 4], which are corners."""
	return torch.minimum(boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1])
