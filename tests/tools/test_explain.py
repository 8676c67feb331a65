"""`explain` lists every obstacle at once, and builds nothing."""

import json

import numpy as np
import pytest
import torch
from helpers import BATCH, QUIET, Net, line_of, mlp, refused
from obstacles import Obstructed
from torch import nn

from torch2trtkit import explain, export_engine
from torch2trtkit.cli import main

X = torch.linspace(-4, 4, 384).view(2, 3, 8, 8)


def assert_names(found, function, *texts):
	lines = [obstacle.line.split(" in ")[0] + " in" for obstacle in found.obstacles]
	assert lines == [line_of(function, text) for text in texts] and found.is_complete
	assert all(one.cause in str(found) and one.remedy in str(found) for one in found.obstacles)


def test_a_loop_an_operator_and_a_branch():
	model = Obstructed()
	found = explain(model, X, dynamic_axes=BATCH, target="10")
	assert_names(found, Obstructed.forward, "while", "svdvals", "if x.sum")
	assert 0.9 < found.share < 1 and model.training and not model._forward_hooks


def test_values_that_travel_and_a_baked_size():
	def forward(m, x):
		x = torch.stack([row * 2 for row in x])
		top = x.max().item()
		if top > 1:
			x = x / 2
		x = x + torch.from_numpy(np.sort(x.numpy()))
		if len(x[x > 0]) % 2:
			x = -x
		return torch.linalg.eigvalsh(x)

	found = explain(Net(forward), X, dynamic_axes={"x": {0: (1, 4, 64)}}, target="10")
	assert_names(found, forward, "for row", "if top", "np.sort", "if len", "eigvalsh")
	assert found.share == 0


def test_a_model_that_converts(tmp_path):
	model = Net(lambda m, x: m.up(x).median(1)[0], up=nn.Upsample(scale_factor=2))
	found = explain(model, (X,), tmp_path / "model.engine", precision="fp16", target="10", build=QUIET)
	assert (found.obstacles, found.share) == ([], 1) and not any(tmp_path.iterdir())
	assert "median" in found.rewritten and "up" in found.swapped[0]


def test_an_example_that_does_not_run_is_no_obstacle():
	with refused("fails on the example"):
		explain(mlp(), X, target="10")


@pytest.mark.builds
def test_a_refusal_points_to_both_ways_on(engine_path):
	with refused(r'explain.*torch.compile\(model, backend="torch2trtkit"\)'):
		export_engine(Obstructed(), X, engine_path, build=QUIET)


def test_the_command(capsys):
	assert main(["explain", "obstacles:Obstructed", "--shapes=x:1x3x8x8", "--target=10", "--json"]) == 1
	data = json.loads(capsys.readouterr().out)
	assert len(data["obstacles"]) == 3 and data["share"] > 0.9
