"""The resized size, worked out in 32-bit integers, against torchvision's in floating point."""

import numpy as np
import pytest
import torch
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from torch2trtkit.detection.resized import LARGEST_SIDE, resized


def in_integers(heights, widths, short, long, sides):
	heights, widths = (np.asarray(values, np.int32) for values in (heights, widths))
	sizes = np.stack([resized(side, heights, widths, short, long, sides) for side in (heights, widths)])
	assert sizes.dtype == np.int32
	return sizes


@pytest.mark.parametrize(("short", "long"), [(800, 1333), (320, 640), (96, 160), (1024, 1024), (5000, LARGEST_SIDE)])
@pytest.mark.parametrize("sides", [range(400, 1334), range(1, 300), range(7500, LARGEST_SIDE + 1), range(1, 8193, 11)])
def test_at_every_size(short, long, sides):
	heights, widths = (grid.ravel() for grid in np.meshgrid(sides, sides))
	scale = np.minimum(short / np.minimum(heights, widths), long / np.maximum(heights, widths))
	expected = np.floor(np.stack([heights, widths]) * scale).clip(1)
	assert (in_integers(heights, widths, short, long, sides) == expected).all()


def test_where_torchvision_loses_a_pixel():
	heights = range(640, 700)
	transform = GeneralizedRCNNTransform(800, 1333, [0], [1]).eval()
	expected = [list(transform.resize(torch.zeros(1, height, 900))[0].shape[1:]) for height in heights]
	assert {height for height, _ in expected} == {799, 800}
	assert in_integers(heights, [900] * 60, 800, 1333, range(400, 1334)).T.tolist() == expected
