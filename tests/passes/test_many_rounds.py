"""A detector's many rounds of NMS, most of which run on the few candidates that are still open."""

import pytest
import torch
from helpers import QUIET, Pair, nodes

from torch2trtkit import export_engine, load_engine, load_onnx


def queues(*lengths):
	"""For each of 600 boxes, 7 if it follows another in a queue of one of these lengths."""
	return torch.tensor([[7.0 * (n > 0) for length in lengths for n in range(length)] + [0] * (600 - sum(lengths))])


def suppress(model, follows, labels):
	left = torch.where(follows == 7, 2.0, 12.0).cumsum(1)
	boxes = torch.stack([left, left * 0, left + 10, left * 0 + 10], 2)
	return torch.ops.torch2trtkit.suppress.default(boxes, labels * 0, labels < 9, 0.5, 0, 34)


@pytest.mark.builds
@pytest.mark.parametrize("load", [load_onnx, pytest.param(load_engine, marks=pytest.mark.gpu)])
def test_each_candidate_is_right_or_open(load, engine_path):
	model = Pair(suppress)
	labels = torch.zeros(1, 600)
	export_engine(model, (queues(30, 3, 21), labels), engine_path, precision="fp16", build=QUIET)
	assert len(nodes(f"{engine_path}.onnx", "MatMul")) == 4
	loaded = load(engine_path)
	for lengths, still_open in [((34, 9, 20), 0), ((40,), 6), ((24,) * 16, 0), ((24,) * 17, 16)]:
		kept, is_open = loaded(queues(*lengths), labels)
		assert is_open.sum() == still_open
		assert torch.equal(kept[~is_open], model(queues(*lengths), labels)[0][~is_open])
