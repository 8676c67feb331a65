"""How an export replaces the previous one, when it fails, is killed or has company."""

import hashlib
import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch
from helpers import QUIET, assert_matches, mlp, refused, snapshot

from torch2trtkit import export_engine, export_onnx, load_onnx
from torch2trtkit.artifact import staging
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.artifact.staging import recover, staged

X = torch.randn(2, 6)
KILLED = 9
forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture
def files(engine_path):
	return Files(engine_path, has_engine=True)


def contents(text, roles):
	"""By role. The manifest vouches for the others."""
	checksum = {"bytes": len(text), "sha256": hashlib.sha256(text.encode()).hexdigest()}
	manifest = json.dumps({"format": 1, "written_by": text, "files": {"onnx": checksum}})
	return {role: (manifest if role == "manifest" else text).encode() for role in roles}


def write(files, text, roles):
	with staged(files) as scratch:
		for role, data in contents(text, roles).items():
			getattr(scratch, role).write_bytes(data)


def whole_set(files, text, roles):
	return {getattr(files, role).name: data for role, data in contents(text, roles).items()}


def visible(folder):
	return {name: data for name, data in snapshot(folder).items() if not name.startswith(".")}


def status_of(work):
	process = multiprocessing.get_context("fork").Process(target=work)
	process.start()
	process.join(120)
	process.kill()
	return process.exitcode


def killed_at(step, work):
	"""Runs `work` in a process that dies, with no cleaning up, before its `step`-th change to any file."""

	def doomed():
		steps = iter(range(10**6))

		def hook(event, _):
			if event in ("open", "os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir") and next(steps) == step:
				os._exit(KILLED)

		sys.addaudithook(hook)
		work()
		os._exit(0)

	status = status_of(doomed)
	assert status in (0, KILLED)
	return status == KILLED


@forks
def test_a_kill_at_any_step_of_replacing_leaves_one_whole_set(files, tmp_path):
	old = ("main", "onnx", "weights", "manifest")
	new = ("main", "onnx", "vectors", "manifest")
	outcomes = []
	sets = [whole_set(files, "old", old), whole_set(files, "new", new)]
	for step in range(1000):
		write(files, "old", old)
		if not killed_at(step, lambda: write(files, "new", new)):
			break
		assert all(
			path.read_bytes() in (sets[0][path.name], sets[1][path.name])
			for path in (files.main, files.onnx, files.manifest)
		)
		killed_at(step % 12, lambda: recover(files))
		recover(files)
		outcomes.append(sets.index(visible(tmp_path)))
	assert visible(tmp_path) == sets[1] and outcomes == sorted(outcomes) and set(outcomes) == {0, 1}
	assert not [path for path in tmp_path.glob(".*/**/*") if path.is_file() and path.stat().st_size]


def export_and_die(path, module, name, nth):
	module = import_module(module)
	calls = iter(range(100))
	real = getattr(module, name)

	def die_after(*args, **kwargs):
		result = real(*args, **kwargs)
		if (name != "replace" or os.path.dirname(args[1]) == str(path.parent)) and next(calls) == nth:
			os._exit(KILLED)
		return result

	setattr(module, name, die_after)
	torch.manual_seed(1)
	export_engine(mlp(), X, path, build=QUIET)


@pytest.mark.builds
def test_a_killed_export_leaves_the_previous_one_usable(files, engine_path):
	model = mlp()
	export_engine(model, X, engine_path, build=QUIET)
	before = snapshot(engine_path.parent)
	stages = [
		("torch.export", "export", 0),
		("torch2trtkit.verify.onnx", "save_onnx", 0),
		("torch2trtkit.backend.client", "build", 0),
		("torch2trtkit.pipeline.export", "finish", 0),
		("os", "replace", 0),
		("os", "replace", 2),
	]
	context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
	context.set_forkserver_preload(["torch2trtkit.pipeline.export", "torch._dynamo", "torch.onnx", "torchvision"])
	for stage in stages:
		process = context.Process(target=export_and_die, args=(engine_path, *stage))
		process.start()
		process.join()
		assert process.exitcode == KILLED, stage
		assert_matches(load_onnx(engine_path), model, X)
		Manifest.read(files).check(files, "engine", "onnx", "vectors")
		assert visible(engine_path.parent) == before, stage
	export_engine(model, X, engine_path, build=QUIET)
	assert snapshot(engine_path.parent).keys() == before.keys()


def test_exports_to_one_path_do_not_mix(files, tmp_path):
	roles = ("main", "onnx", "vectors", "manifest")
	with ThreadPoolExecutor(4) as pool:
		for _ in range(15):
			list(pool.map(lambda text: write(files, text, roles), "abcd"))
			assert snapshot(tmp_path) in [whole_set(files, text, roles) for text in "abcd"]


@pytest.mark.parametrize("meanwhile", ["removed", "half removed", "killed while replacing"])
def test_a_scratch_folder_that_changes_just_as_it_is_visited(meanwhile, files, tmp_path, monkeypatch):
	"""Trying its lock makes that file, and the folder, anew."""
	other = tmp_path / ".torch2trtkit-scratch-other"
	real = staging.FileLock
	for part in ("marker", "previous"):
		(other / part).mkdir(parents=True)
	(other / "marker" / other.name).touch()

	def lock(path, **options):
		if path.parent == other and meanwhile == "killed while replacing":
			(other / "marker").rename(Files(tmp_path / "other [1].engine", has_engine=True).marker)
		elif path.parent == other:
			shutil.rmtree(other if meanwhile == "removed" else other / "marker")
		return real(path, **options)

	monkeypatch.setattr(staging, "FileLock", lock)
	write(files, "new", ("main", "manifest"))
	assert other.exists() == (other / "previous").exists() == (meanwhile == "killed while replacing")


@pytest.mark.parametrize("failing_move", range(4))
def test_a_failure_while_replacing_files_restores_them_all(failing_move, files, tmp_path, monkeypatch):
	write(files, "old", ("main", "onnx", "manifest"))
	before = snapshot(tmp_path)
	moves = iter(range(100))
	real = os.replace

	def replace(source, destination):
		if next(moves) == failing_move:
			raise OSError(28, "No space left on device")
		real(source, destination)

	monkeypatch.setattr(os, "replace", replace)
	with refused("No space left"):
		write(files, "new", ("main", "onnx", "vectors", "manifest"))
	assert snapshot(tmp_path) == before


def test_paths_that_cannot_be_written(tmp_path):
	(tmp_path / "file").touch()
	for path, message in ((tmp_path, "is a folder"), (tmp_path / "file" / "model.onnx", "could not write")):
		with refused(message):
			export_onnx(mlp(), X, path)


def test_on_windows_the_scratch_folder_is_a_plain_one(tmp_path, monkeypatch):
	monkeypatch.setattr(sys, "platform", "win32")
	with staging.scratch_folder(tmp_path) as folder:
		assert folder.stat().st_mode == (folder / "marker").stat().st_mode
