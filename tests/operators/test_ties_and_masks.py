import pytest
import torch
from helpers import QUIET, Net

from torch2trtkit import export_engine, export_onnx, load_onnx


def test_equal_elements_keep_their_order(onnx_path):
	model = Net(lambda m, x: (x.argsort(axis=0), torch.sort(x, 0, True)[1], x.kthvalue(3)[1], x.topk(2, axis=0)[1]))
	export_onnx(model, x := torch.randint(3, (600,)), onnx_path)
	rising, falling = (x.argsort(descending=flag, stable=True) for flag in (False, True))
	torch.testing.assert_close(load_onnx(onnx_path)(x), (rising, falling, rising[2], falling[:2]))


@pytest.mark.builds
def test_a_large_fixed_input_may_be_its_own_mask(engine_path, best_status):
	assert export_engine(Net(lambda m, x: x[x > 0]), torch.randn(500), engine_path, build=QUIET).status == best_status
