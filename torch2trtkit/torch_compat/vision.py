"""Patches of torchvision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from torchvision.ops import boxes


@contextmanager
def nms_class_by_class() -> Iterator[None]:
    """Makes `batched_nms` take one class at a time. It may otherwise move the classes apart, which rounds the boxes."""
    with mock.patch.object(boxes, "_batched_nms_coordinate_trick", boxes._batched_nms_vanilla):
        yield
