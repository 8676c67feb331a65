"""Patches of torchvision."""

from typing import Any
from unittest import mock

from torchvision.ops import boxes


def nms_class_by_class() -> Any:
	"""Makes `batched_nms` take one class at a time. It may otherwise move the classes apart, which rounds the boxes."""
	return mock.patch.object(boxes, "_batched_nms_coordinate_trick", boxes._batched_nms_vanilla)
