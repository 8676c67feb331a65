"""--checkpoint and `resave --key` on the files of training frameworks."""

import argparse
import os
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refused
from torch import nn

from torch2trtkit import resave_checkpoint
from torch2trtkit.cli.weights import load_weights


def network(width=4):
	return nn.Sequential(OrderedDict(stem=nn.Linear(3, width), norm=nn.BatchNorm1d(width), head=nn.Linear(width, 2)))


def inside(**parts):
	return nn.ModuleDict(parts)


def under(prefix, model):
	return {prefix + key: value for key, value in model.state_dict().items()}


def assert_loads(checkpoint, model, expected, path, key=None):
	torch.save(checkpoint, path)
	load_weights(model, path, key, trusted=False)
	torch.testing.assert_close([*model.state_dict().values()], [*expected.state_dict().values()], rtol=0, atol=0)


@pytest.fixture
def path(tmp_path):
	return tmp_path / "last.ckpt"


LOSS = nn.CrossEntropyLoss(torch.ones(2))
FILES = {
	"prefix": lambda net: under("net.", net),
	"wrappers": lambda net: {"ema": under("module._orig_mod.model.", net), "epoch": 3},
	"a wrapped part": lambda net: {k.replace("stem.", "stem.module."): v for k, v in net.state_dict().items()},
	"a loss beside it": lambda net: {
		"state_dict": inside(model=net, criterion=LOSS, probe=nn.Linear(2, 2)).state_dict()
	},
	"a loss among it": lambda net: under("", net) | under("loss_fn.", LOSS) | {"val_acc.total": torch.ones(1)},
	"averaged": lambda net: torch.optim.swa_utils.AveragedModel(net).state_dict(),
	"twice the same": lambda net: {"model": net.state_dict(), "best": net.state_dict()},
	"a wider teacher": lambda net: inside(teacher=network(8), student=net).state_dict(),
	"in a list": lambda net: [net.state_dict(), {"step": torch.ones(1)}],
	"from an old torch": lambda net: {k: v for k, v in under("model.", net).items() if "tracked" not in k},
	"settings": lambda net: {
		"state_dict": under("model.", net),
		"hyper_parameters": {"backbone": network(), "args": argparse.Namespace(out=Path("runs"))},
		"callbacks": defaultdict(list, {argparse.Namespace: {"best": np.float64(1), "mean": np.zeros(3)}}),
	},
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("make", [network, lambda: inside(backbone=network())], ids=["bare", "with a prefix"])
def test_the_weights_are_found(kind, make, path):
	trained = network()
	assert_loads(FILES[kind](trained), make(), trained, path)


def test_student_and_teacher_are_named_and_can_be_chosen(path):
	pair = inside(student=network(), teacher=network())
	with refused(r"(?s)'state_dict.student', 'state_dict.teacher'.*--checkpoint-key"):
		assert_loads({"state_dict": pair.state_dict()}, network(), None, path)
	for name in pair:
		assert_loads({"state_dict": pair.state_dict()}, network(), pair[name], path, f"state_dict.{name}")
	assert_loads({"state_dict": pair.state_dict()}, inside(student=network(), teacher=network()), pair, path)
	with refused(r"It has them in: 'state_dict\.student'"):
		load_weights(network(), path, "pupil", trusted=False)


@pytest.mark.parametrize(
	("trained", "model", "named"),
	[
		(network().append(nn.Linear(2, 2)), network(), "3.weight"),
		(network()[:2], network(), "head.weight"),
		(network(8), network(), "size mismatch"),
		(nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), nn.Sequential(nn.Linear(3, 4)), "1.weight"),
		(inside(body=network(), last=nn.Linear(2, 2)), inside(body=network()), "last.weight"),
		(network(), nn.Linear(4, 2), "stem.weight"),
		(network(), nn.LSTM(2, 2), "weight_ih_l0"),
	],
)
def test_another_network_is_refused(trained, model, named, path):
	with refused(f"(?s)does not fit.*{named}"):
		assert_loads({"state_dict": under("model.", trained)}, model, None, path)


def test_an_older_layout_is_still_converted(path):
	class Renamed(nn.Linear):
		def _load_from_state_dict(self, weights, prefix, metadata, *rest):
			if metadata.get("version") == 1:
				weights[f"{prefix}bias"] = weights.pop(f"{prefix}offset")
			super()._load_from_state_dict(weights, prefix, metadata, *rest)

	trained = network()
	saved = inside(model=trained).state_dict()
	saved["model.stem.offset"] = saved.pop("model.stem.bias")
	model = network()
	model.stem = Renamed(3, 4)
	assert_loads(saved, model, trained, path)


def test_nothing_in_the_file_is_run(path, tmp_path):
	class MakesAFolder:
		def __reduce__(self):
			return os.mkdir, (str(tmp_path / "made"),)

	trained = network()
	assert_loads({"model": trained.state_dict(), "extra": MakesAFolder()}, network(), trained, path)
	for hidden in ({"model": trained.state_dict(), "ema": network()}, under("", trained) | {"x": MakesAFolder()}):
		with refused("--trusted"):
			assert_loads(hidden, network(), None, path)
	assert not (tmp_path / "made").exists()


def test_resave_takes_out_one_set(path, tmp_path):
	trained = network()
	torch.save(FILES["settings"](trained), path)
	resave_checkpoint(path, tmp_path / "plain.pth", key="state_dict.model")
	torch.testing.assert_close(torch.load(tmp_path / "plain.pth"), trained.state_dict(), rtol=0, atol=0)
	with refused(r"It has them in: 'state_dict', 'state_dict\.model'"):
		resave_checkpoint(path, tmp_path / "other.pth", key="model")
	with refused("would be lost"):
		resave_checkpoint(path, path, key="state_dict")
