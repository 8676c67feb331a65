"""A detector whose images could affect each other is not exported for batches."""

import pytest
import torch
from detectors import picture, tiny

from torch2trtkit import ExportError, export_onnx


@pytest.mark.parametrize(("count", "axes"), [(1, {"images": {0: (1, 1, 2)}}), (2, None)], ids=["a range", "fixed"])
def test_a_backbone_that_looks_at_the_whole_batch(count, axes, onnx_path):
	model = tiny()
	model.backbone.first.register_forward_pre_hook(lambda _, x: torch.where(x[0].max() > 50, x[0] / 255, x[0]))
	with pytest.raises(ExportError, match=r"(?s)ReduceMax works across the rows.*test_detector_rows\.py:"):
		export_onnx(model, ([picture(96, 128)] * count,), onnx_path, dynamic_axes=axes)
