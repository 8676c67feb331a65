import argparse
import collections
import json
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from helpers import old_python, refused, snapshot
from old.describe_checkpoint import describe
from safetensors.torch import save_file
from torch import nn

from torch2trtkit import resave_checkpoint
from torch2trtkit.checkpoint.compare import first_difference
from torch2trtkit.cli import main

LEGACY = bytes.fromhex("80028a0a6cfc9c46f9206aa85019")
ZIP = b"PK\x03\x04"


@pytest.fixture
def source(tmp_path):
	return tmp_path / "source.pth"


@pytest.fixture
def destination(tmp_path):
	return tmp_path / "destination.pth"


@pytest.fixture
def resave(source, destination):
	return partial(resave_checkpoint, source, destination)


def network():
	return nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))


def training_checkpoint():
	model = network().to(memory_format=torch.channels_last)
	optimizer = torch.optim.Adam(model.parameters())
	schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
	model(torch.randn(2, 2, 4, 4)).square().sum().backward()
	optimizer.step()
	base = torch.randn(6)
	kinds = [(base * 9).to(dtype) for dtype in (torch.half, torch.bfloat16, torch.double, torch.int8, torch.bool)]
	states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "schedule": schedule.state_dict()}
	others = {"views": (base, base[2:]), "parameter": nn.Parameter(base * 2), "empty": torch.ones(0, 2), "none": None}
	return {**states, **others, "kinds": kinds, "epoch": 3, "best": float("inf"), "name": "été"}


def newer_values():
	"""Each value that torch 1.4 cannot load, and what it must become."""
	floats = torch.tensor([-1.5, 0, 224])
	integers = torch.tensor([0, 7, 65535])
	return {
		"e4m3": (floats.to(torch.float8_e4m3fn), floats),
		"e5m2": (nn.Parameter(floats.to(torch.float8_e5m2), False), nn.Parameter(floats, False)),
		"uint16": (integers.to(torch.uint16), integers.int()),
		"uint32": ((integers * 65537).to(torch.uint32), integers * 65537),
		"uint64": ((integers << 40).to(torch.uint64), integers << 40),
		"negated": (torch._neg_view(floats), -floats),
		"array": (np.arange(6, dtype=">u2").reshape(2, 3).T, torch.arange(6).int().view(2, 3).T),
		"scalars": ([np.float32(0.1), np.int64(3), np.str_("a")], [float(np.float32(0.1)), 3, "a"]),
		"version": (torch.__version__, str(torch.__version__)),
		"options": (argparse.Namespace(rate=np.float64(0.5)), argparse.Namespace(rate=0.5)),
	}


def side(pairs, index):
	return {key: pair[index] for key, pair in pairs.items()}


def test_to_legacy_and_back_in_place(source):
	checkpoint = training_checkpoint()
	torch.save(checkpoint, source)
	source.chmod(0o640)
	for legacy, magic in ((True, LEGACY), (False, ZIP)):
		assert resave_checkpoint(source, source, legacy=legacy) == []
		loaded = torch.load(source, weights_only=True)
		assert source.read_bytes().startswith(magic) and describe(loaded) == describe(checkpoint)
		assert loaded["model"]._metadata == checkpoint["model"]._metadata
		assert loaded["views"][1].data_ptr() == loaded["views"][0][2:].data_ptr()
	assert list(source.parent.iterdir()) == [source] and source.stat().st_mode & 0o777 == 0o640


def test_newer_values_are_converted_without_loss(source, destination, resave):
	torch.save(side(newer_values(), 0), source)
	notes = resave(trusted=True)
	assert describe(torch.load(destination, weights_only=False)) == describe(side(newer_values(), 1))
	assert "uint16 tensor became int32 tensor: checkpoint['uint16']" in notes
	assert notes[-1] == "the machine that loads it must have these classes: argparse.Namespace"
	assert resave(trusted=True, legacy=False) == []
	assert torch.load(destination, weights_only=False)["uint16"].dtype == torch.uint16


def test_tied_weights_stay_tied(source, destination, resave):
	weight = torch.ones(4).to(torch.float8_e4m3fn)
	torch.save({"a": weight, "b": weight.detach()}, source)
	resave()
	assert len({tensor.data_ptr() for tensor in torch.load(destination).values()}) == 1


def test_the_rest_is_refused_by_key(source):
	marked = nn.Parameter(torch.ones(1))
	marked.role = "bias"
	values = {
		"complex": torch.ones(2, dtype=torch.complex64),
		"sparse": torch.eye(2).to_sparse(),
		"meta": torch.ones(2, device="meta"),
		"marked": marked,
		"huge": torch.tensor([2**63], dtype=torch.uint64),
		"words": np.array(["a"]),
		"dtype": torch.float8_e5m2,
	}
	torch.save({"fine": torch.ones(1), "state": [values], "queue": collections.deque([values["complex"] * 2])}, source)
	before = snapshot(source.parent)
	with refused(r"torch 1\.4 cannot load") as error:
		resave_checkpoint(source, source, trusted=True)
	keys = [line.partition(" is ")[0] for line in error.value.evidence]
	assert keys == [*(f"checkpoint['state'][0][{key!r}]" for key in values), "checkpoint['queue'][0]"]
	assert snapshot(source.parent) == before
	assert resave_checkpoint(source, source, trusted=True, legacy=False) == []


def test_cuda_tensors_on_any_machine(source, destination, monkeypatch, resave):
	with monkeypatch.context() as patch:
		patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
		torch.save({"weight": torch.arange(3.0)}, source)
	with pytest.raises(RuntimeError, match="CUDA"):
		torch.load(source)
	resave()
	assert torch.equal(torch.load(destination)["weight"], torch.arange(3.0))


def test_safetensors(tmp_path, destination):
	state = network().state_dict()
	source = tmp_path / "model.bin"
	save_file(state, source, {"format": "pt", "licence": "MIT"})
	assert resave_checkpoint(source, destination) == ["left out the safetensors metadata: licence"]
	torch.testing.assert_close(torch.load(destination), state)
	for path, message in ((source, "would be lost"), (tmp_path / "a.safetensors", "would not be a safetensors file")):
		with refused(message):
			resave_checkpoint(source, path)


def test_prefixes(source, destination, resave):
	model = network()
	wrapped = nn.DataParallel(torch.compile(nn.Sequential(torch.compile(model[0]), model[1])))
	own = {"module.weight": torch.ones(1), "head.weight": torch.ones(1)}
	torch.save({"model": wrapped.state_dict(), "own": own}, source)
	resave()
	assert "module._orig_mod.0._orig_mod.weight" in torch.load(destination)["model"]

	notes = resave(strip_prefixes=True)
	loaded = torch.load(destination)
	assert describe(loaded) == describe({"model": model.state_dict(), "own": own})
	assert dict(loaded["model"]._metadata) == dict(model.state_dict()._metadata)
	assert notes[0] == "renamed 7 keys of checkpoint['model']" and "only some keys" in notes[1]

	torch.save({"_orig_mod.a": 1, "a": 2}, source)
	with refused("would both become 'a'"):
		resave(strip_prefixes=True)


class Touches:
	def __init__(self, path):
		self.path = path

	def __reduce__(self):
		return self.path.touch, ()


def test_code_runs_only_when_the_file_is_trusted(source, tmp_path, resave):
	torch.save({"a": Touches(tmp_path / "ran")}, source)
	with refused(r"(?s)could run any code.*trusted=True"):
		resave()
	assert list(tmp_path.iterdir()) == [source]
	resave(trusted=True)
	assert (tmp_path / "ran").exists()


def test_a_whole_module_in_a_newer_pickle_protocol(source, destination, resave):
	model = network().eval()
	x = torch.randn(1, 2, 3, 3)
	torch.save(model, source, pickle_protocol=5)
	assert "torch.nn.modules.conv.Conv2d" in resave(trusted=True)[0]
	assert destination.read_bytes().startswith(LEGACY)
	assert torch.equal(torch.load(destination, weights_only=False)(x), model(x))


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_a_file_that_is_cut_anywhere(form, source, resave):
	if form == "safetensors":
		save_file(network().state_dict(), source)
	else:
		torch.save(network().state_dict(), source, _use_new_zipfile_serialization=form == "zip")
	whole = source.read_bytes()
	for length in [*range(9, len(whole), 13), len(whole) - 1]:
		source.write_bytes(whole[:length])
		with refused("cut short"):
			resave()


def damaged(path):
	torch.save(torch.full([64], 7, dtype=torch.uint8), path)
	path.write_bytes(path.read_bytes().replace(b"\7" * 64, b"\6" * 64))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
	("write", "message"),
	[
		(lambda path: None, "there is no file"),
		(lambda path: path.touch(), "is empty"),
		(lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "Git LFS pointer"),
		(lambda path: path.write_text("\n<!DOCTYPE html><html>Sign in</html>"), "web page"),
		(lambda path: path.write_text("these are not the weights"), "not a file from torch.save"),
		(lambda path: torch.jit.save(torch.jit.script(network()), path), "TorchScript archive"),
		(lambda path: zipfile.ZipFile(path, "w").writestr("a/b.txt", ""), "not one from torch.save"),
		(damaged, "is damaged"),
	],
)
def test_other_files_are_named(write, message, source, destination, resave):
	write(source)
	with refused(message):
		resave()
	assert not destination.exists()


@pytest.mark.parametrize(
	("fault", "message"),
	[
		(lambda save, state, file: save({"w": state["w"] + 1e-6}, file), r"checkpoint\['w'\] differs"),
		(lambda save, state, file: file.write(LEGACY), "cut short"),
		(lambda save, state, file: open("/", "w"), "could not write"),  # noqa: SIM115
	],
)
def test_a_bad_write_replaces_nothing(fault, message, source, monkeypatch):
	save = torch.save
	save({"w": torch.ones(3)}, source)
	before = snapshot(source.parent)
	monkeypatch.setattr(torch, "save", lambda state, file, **options: fault(save, state, file))
	with refused(message):
		resave_checkpoint(source, source)
	assert snapshot(source.parent) == before


def test_the_comparison_is_exact():
	def values():
		tensors = [torch.tensor(float("nan")), torch.zeros(2), torch.zeros(2, 1), torch.zeros(2).int(), -torch.zeros(2)]
		objects = [argparse.Namespace(a=1), argparse.Namespace(b=1), np.zeros(2), np.ones(2), {1, 2}, {1, 3}]
		return [*tensors, *objects, float("nan"), 0.0, 0, False, "0", [0], (0,), {"a": 0}, {"b": 0}, {"a": 0, "b": 0}]

	for row, first in enumerate(values()):
		for column, second in enumerate(values()):
			assert (first_difference(first, second) is None) == (row == column), (first, second)


def test_the_command(source, destination, capsys):
	torch.save({"module.w": np.float32(1)}, source)
	assert main(["resave", str(source), str(destination)]) == 2 and "--trusted" in capsys.readouterr().err
	assert main(["resave", str(source), str(destination), "--trusted", "--strip-prefixes"]) == 0
	assert torch.load(destination) == {"w": 1.0} and "note: NumPy float32 became float" in capsys.readouterr().out
	assert main(["resave", str(destination), str(source), "--zip"]) == 0 and source.read_bytes().startswith(ZIP)


@pytest.mark.old
def test_torch_1_4_loads_equal_values(source, destination, resave):
	checkpoint = training_checkpoint()
	torch.save({**checkpoint, **side(newer_values(), 0)}, source)
	with pytest.raises(AssertionError, match="kMaxSupportedFileFormatVersion"):
		old_python("torch-1.4.0", "describe_checkpoint.py", source)
	resave(trusted=True)
	loaded = json.loads(old_python("torch-1.4.0", "describe_checkpoint.py", destination))
	assert loaded == ["1.4.0", [3, 7], describe({**checkpoint, **side(newer_values(), 1)})]
