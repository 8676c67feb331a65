import pytest
import torch
import torch.nn.functional as F
from helpers import QUIET, Net, assert_matches
from torch import nn

from torch2trtkit import export_engine, load_onnx


def letterbox(m, x):
	ratio = min(32 / x.shape[2], 32 / x.shape[3])
	height, width = (round(side * ratio) for side in x.shape[2:])
	top = (32 - height) // 2
	left = (32 - width) // 2
	x = F.pad(F.interpolate(x, (height, width), mode="bilinear"), (left, 32 - width - left, top, 32 - height - top))
	return F.interpolate(m.conv(x), scale_factor=2)


@pytest.mark.builds
def test_a_letterbox_written_by_hand_builds_before_a_resize(engine_path):
	model = Net(letterbox, conv=nn.Conv2d(3, 4, 3, 2, 1))
	axes = {"x": {2: (20, 30, 60), 3: (20, 40, 60)}}
	export_engine(model, torch.rand(1, 3, 30, 40), engine_path, dynamic_axes=axes, build=QUIET)
	for size in ((57, 23), (21, 60)):
		assert_matches(load_onnx(engine_path), model, torch.rand(1, 3, *size))
