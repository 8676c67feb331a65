"""What may be replaced, and paths that start with ~."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import DATA, QUIET, assert_matches, mlp, refused, snapshot
from test_staging import KILLED, X, forks, status_of

from torch2trtkit import BuildOptions, build_engine, export_engine, export_onnx, load_onnx, resave_checkpoint
from torch2trtkit.artifact.file_kinds import ENGINE, kind_by_content
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.ownership import record_reproducer, require_build_files
from torch2trtkit.artifact.staging import staged
from torch2trtkit.backend.library import Log
from torch2trtkit.backend.options import plugin_paths, python_words
from torch2trtkit.backend.timing_cache import TimingCache
from torch2trtkit.cli import main
from torch2trtkit.pipeline import export

ONNX = DATA / "format5" / "model.engine.onnx"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)


def refuses(message, work):
	before = snapshot(Path())
	with refused(message):
		work()
	assert snapshot(Path()) == before


@pytest.mark.builds
@pytest.mark.parametrize(
	("path", "mine"),
	[
		("model", "model.json"),
		("model", "model.npz"),
		("model", "model.onnx"),
		("model", "model.onnx.data"),
		("voice.onnx", "voice.onnx.json"),
		("voice.onnx", "voice.onnx.data"),
		("train.py", "train.py"),
	],
)
def test_a_file_of_the_users_stops_the_export_before_the_work(path, mine, monkeypatch):
	monkeypatch.setattr(export, "prepare", lambda *_: pytest.fail("the work began"))
	Path(mine).write_text('{"format": 1, "written_by": "me"}')
	run = export_onnx if path.endswith(".onnx") else export_engine
	refuses(f"would replace or delete {mine}\\.", lambda: run(mlp(), X, path))


@pytest.mark.builds
@pytest.mark.parametrize("name", ["best.pt", "misnamed.engine"])
def test_a_checkpoint_is_no_destination(name, capsys):
	torch.save(mlp().state_dict(), name)
	refuses(f"would replace or delete {name}", lambda: build_engine(ONNX, name, build=QUIET))
	assert main(["export", "no_such_module:model", name]) == 2 and f"delete {name}" in capsys.readouterr().err


def test_an_earlier_export_is_replaced_unless_a_file_of_it_was_changed():
	Path("model.bin").write_bytes(ONNX.read_bytes())
	for model in (mlp(), mlp()):
		export_onnx(model, X, "model.bin")
	assert_matches(load_onnx("model.bin"), model, X)
	Path("model.bin.npz").write_bytes(bytes(Path("model.bin.npz").stat().st_size))
	refuses(r"delete model\.bin\.npz\.", lambda: export_onnx(model, X, "model.bin"))


@pytest.mark.parametrize(("name", "data"), [("model", b"ftrt" + bytes(60)), ("model", b""), ("cut.engine", b"ft")])
def test_an_engine_that_is_named_is_replaced(name, data):
	Path(name).write_bytes(data)
	with staged(Files(Path(name), has_engine=True)) as scratch:
		scratch.main.write_text("new")
	assert Path(name).read_text() == "new"


def test_a_file_that_appears_during_the_work_is_kept():
	with refused(r"delete model\.npz"), staged(Files(Path("model"), True)) as scratch:
		scratch.main.write_text("new")
		Path("model.npz").write_text("mine")
	assert snapshot(Path()) == {"model.npz": b"mine"}


@pytest.mark.builds
@pytest.mark.parametrize(
	("option", "mine", "message"),
	[
		({"log": "train.log"}, "train.log", "is not the log of a build"),
		({"timing_cache": "notes"}, "notes", "is not a timing cache"),
		({"reproducer": "."}, "inputs.npz", r"would replace or delete inputs\.npz"),
		({"reproducer": "notes"}, "notes", "is a file"),
	],
)
def test_no_build_option_replaces_a_file_of_the_users(option, mine, message):
	Path(mine).write_text("[INFO] epoch 1 on TensorRT\n")
	refuses(message, lambda: export_engine(mlp(), X, "model.engine", build=replace(QUIET, **option)))


@pytest.mark.builds
def test_a_log_and_a_reproducer_replace_earlier_ones():
	Path("inputs.npz").write_text("earlier")
	record_reproducer(Path())
	for _ in range(2):
		options = replace(QUIET, log="build.log", reproducer=".")
		assert build_engine(ONNX, "model.engine", build=options).report.origin == "build"
	require_build_files(replace(QUIET, log=os.devnull))


@pytest.mark.parametrize(
	("name", "old", "is_replaced"),
	[("a", b"ptrt timings", True), ("a", b"ptrt engine", False), ("a.timings", b"\0\0", True)],
)
def test_only_a_timing_cache_is_replaced_by_one(name, old, is_replaced):
	new = SimpleNamespace(serialize=lambda: b"ptrt timings, and more")
	config = SimpleNamespace(
		create_timing_cache=lambda blob: new if not blob or b"timings" in blob else None,
		set_timing_cache=lambda *_: True,
		get_timing_cache=lambda: new,
	)
	Path(name).write_bytes(old)
	TimingCache(name, config, Log(), notes := []).save(config)
	assert Path(name).read_bytes() == (new.serialize() if is_replaced else old)
	assert ("were not kept" in " ".join(notes)) != is_replaced


def test_a_timing_cache_that_begins_like_an_engine_is_accepted():
	Path("kernels.cache").write_bytes(b"ptrt" + bytes(range(200)))
	assert kind_by_content(Path("kernels.cache")) == ENGINE
	require_build_files(BuildOptions(timing_cache="kernels.cache"))


def test_resave_replaces_only_a_checkpoint():
	for name in ("a.pth", "b.bin"):
		torch.save({name: X}, name)
	Path("train.py").write_text("mine")
	refuses("is not a checkpoint", lambda: resave_checkpoint("a.pth", "train.py"))
	resave_checkpoint("a.pth", "b.bin")
	assert list(torch.load("b.bin")) == ["a.pth"]


@forks
def test_the_next_resave_removes_what_a_killed_one_left():
	def killed():
		os.replace = lambda *_: os._exit(KILLED)
		resave_checkpoint("a.pth", "b.pth")

	torch.save({"x": X}, "a.pth")
	assert status_of(killed) == KILLED and len(os.listdir()) == 2
	resave_checkpoint("a.pth", "c.pth")
	assert sorted(os.listdir()) == ["a.pth", "c.pth"]


@pytest.mark.builds
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
	home = tmp_path / "home"
	for variable in ("HOME", "USERPROFILE"):
		monkeypatch.setenv(variable, str(home))
	monkeypatch.setenv("TORCH2TRTKIT_CACHE", "~/engines")
	model = mlp()
	assert export_onnx(model, X, "~/a.onnx", target="rtx").onnx_path == home / "a.onnx"
	assert_matches(load_onnx("~/a.onnx"), model, X)
	build_engine("~/a.onnx", Path("~/b.engine"), build=replace(QUIET, log="~/b.log"))
	torch.save({"x": X}, home / "a.pth")
	resave_checkpoint("~/a.pth", "~/b.pth")
	assert os.listdir() == ["home"] and {"b.engine", "b.log", "b.pth", "engines"} <= set(os.listdir(home))

	options = BuildOptions(timing_cache="~/t", cache=Path("~/c"), reproducer="~/r", plugins=["~/p"])
	given = options.timing_cache, options.cache, options.reproducer, *options.plugins, *plugin_paths(["~/q"])
	assert list(map(Path, given)) == [home / name for name in "tcrpq"]
	if sys.platform != "win32":
		assert python_words("~/python -I") == [f"{home}/python", "-I"]
		assert python_words("ssh far ~/python")[-1] == "~/python"
