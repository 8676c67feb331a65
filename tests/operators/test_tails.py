"""Functions that must stay right far from the example's values, where no verification looks."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Net
from torch import special

FUNCTIONS = {
	"log1p": torch.log1p,
	"expm1": torch.expm1,
	"logaddexp": lambda x: torch.logaddexp(x, x.flip(0).roll(3)),
	"logaddexp2": lambda x: torch.logaddexp2(x, x * 0.9),
	"logsigmoid": F.logsigmoid,
	"erfc": torch.erfc,
	"erfcx": special.erfcx,
	"log_ndtr": special.log_ndtr,
}


@pytest.mark.parametrize("target", ["8.5", "10"])
def test_each_value_is_right_in_proportion_to_itself(target, exported):
	model = Net(lambda m, x: {name: function(x) for name, function in FUNCTIONS.items()})
	positive = torch.cat([torch.logspace(-12, 4, 200), torch.tensor([0, torch.inf])])
	wide = torch.cat([-positive.flip(0), positive])
	loaded = exported(model, torch.rand_like(wide), target=target)
	expected = {name: value.float() for name, value in model(wide.double()).items()}
	torch.testing.assert_close(loaded(wide), expected, rtol=2e-5, atol=1e-30, equal_nan=True)
