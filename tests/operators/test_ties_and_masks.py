import pytest
import torch
from helpers import Net


def test_equal_elements_keep_their_order(exported):
	model = Net(lambda m, x: (x.argsort(axis=0), torch.sort(x, 0, True)[1], x.kthvalue(3)[1], x.topk(2, axis=0)[1]))
	loaded = exported(model, x := torch.randint(3, (600,)))
	rising, falling = (x.argsort(descending=flag, stable=True) for flag in (False, True))
	torch.testing.assert_close(loaded(x), (rising, falling, rising[2], falling[:2]))


@pytest.mark.builds
def test_a_large_fixed_input_may_be_its_own_mask(built):
	built(Net(lambda m, x: x[x > 0]), torch.randn(500))
