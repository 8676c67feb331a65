"""A detector whose images could affect each other is not exported for batches."""

import pytest
import torch
from detectors import picture, tiny


@pytest.mark.parametrize(("count", "axes"), [(1, {"images": {0: (1, 1, 2)}}), (2, None)], ids=["a range", "fixed"])
def test_a_backbone_that_looks_at_the_whole_batch(count, axes, refusal):
	model = tiny()
	model.backbone.first.register_forward_pre_hook(lambda _, x: torch.where(x[0].max() > 50, x[0] / 255, x[0]))
	refusal(
		model,
		([picture(96, 128)] * count,),
		r"(?s)ReduceMax works across the rows.*test_detector_rows\.py:",
		dynamic_axes=axes,
	)
